import time

import pytest

from convoy_platform import api
from convoy_platform.runs import attempts
from convoy_platform.runs.records import read_spec, run_folder
from tests.helpers import TINY
from tests.runs.test_tracking import write_attempt

RUN = api.Run("vgg-a-00000001")


def test_a_run_that_another_database_owns_follows_its_folder():
    attempt = write_attempt(RUN.id, 1, [1]).attempt(1)
    attempt.heartbeat.write(str(time.time()))
    attempt.versions.write("{}")
    attempt.progress.write("{half of a ver")
    assert (RUN.show()["status"], RUN.show()["progress"]) == ("running", None)
    for action in (RUN.resume, RUN.delete):
        with pytest.raises(api.ConvoyError, match="is running"):
            action()
    attempt.heartbeat.write(str(time.time() - 100))
    assert RUN.show()["status"] == "lost"
    write_attempt(RUN.id, 2, [2], "finished")
    assert (RUN.show()["status"], RUN.show()["attempt"]) == ("finished", 2)
    RUN.delete()
    assert api.runs() == []


def test_a_resume_that_cannot_be_written_down_harms_nothing(tiny_data, monkeypatch):
    monkeypatch.setattr(attempts, "launch_driver", lambda *_: {})
    run = api.train("vgg-a", tiny_data, settings=TINY, detach=True).stop(force=True)
    run_folder(run.id).attempt(2).location.write("a file where the folder should be")
    with pytest.raises(OSError):
        run.resume({"optim.lr": 0.5}, detach=True)
    assert [shown.show()["status"] for shown in api.runs()] == ["failed"]

    run.resume({"optim.lr": 0.25}, detach=True)
    assert (run.show()["status"], read_spec(run_folder(run.id).attempt(3)).optim.lr) == ("queued", 0.25)
