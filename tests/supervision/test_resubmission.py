import json
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from convoy_platform import environment, processes
from convoy_platform.runs import notices, registry, supervisors
from convoy_platform.runs.queue import in_line, start_running
from convoy_platform.runs.records import run_folder
from convoy_platform.runs.table import run_table
from convoy_platform.supervision.resubmission import LONG_WAIT_SECONDS, NotYet, resubmit
from convoy_workers.errors import ConvoyError, Outage
from convoy_workers.outcomes import outcome_of_error
from convoy_workers.run_folder import Outcome, StopRequest
from tests.helpers import make_dataset, run_in
from tests.services import free_port
from tests.stored_runs import edit, write_checkpoint
from tests.supervision.by_hand import (
    attempt_of,
    compute,
    let_time_pass,
    lose,
    resubmit_when_due,
    row_of,
    submit,
    work,
)


@pytest.fixture(autouse=True)
def no_drivers(launches):
    supervisors.sign_in(processes.identity(), environment.EMBEDDED, is_stand_in=False)


def events():
    return [notice.event for notice in notices.pending(environment.EMBEDDED)]


def test_supervisors_that_race_resubmit_once(each_database, tiny_data, launches):
    def resubmit_with_the_others(row):
        together.wait()
        resubmit(row)

    run, together = submit(tiny_data), threading.Barrier(6)
    for _ in range(3):
        lose(run)
        let_time_pass(run, 3600)
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(resubmit_with_the_others, [seen := row_of(run)] * 6))
        resubmit(seen)  # one that was slow
    assert launches == [(run.id, number) for number in (1, 2, 3, 4)]
    assert (row_of(run).status, row_of(run).setbacks) == ("queued", 3)
    said = [line.partition("Z ")[2] for line in run.logs()]
    assert said == [line for n in (2, 3, 4) for line in ("Lost: Worker 0 died.", f"Resubmitted as attempt {n}.")]


def test_an_old_driver_that_comes_back_changes_nothing(each_database, tiny_data):
    run = submit(tiny_data)
    start_running(old := row_of(run), 1)
    lose(run)
    resubmit(row_of(run))
    before = run.show(), run.logs()
    assert not run_table().renew(run.id, old.attempt)
    for status in ("finished", "failed", "lost"):
        registry.end_attempt(old, Outcome(status=status))
    assert (run.show(), run.logs()) == before and events() == []


def test_a_run_that_gains_a_checkpoint_in_each_attempt_outlasts_its_retries(tiny_data):
    run, straight = (submit(tiny_data, {"recovery.retries": 1, "schedule.max_steps": 4}) for _ in range(2))
    for step in (1, 2, 3):
        shown = work(run, is_preempted=True)
        assert (shown["status"], shown["step"]) == ("lost", step)
        resubmit(row_of(run))
        assert [row.id for row in in_line(environment.EMBEDDED)] == [run.id, straight.id]
    shown, expected = work(run), work(straight)
    assert (shown["status"], shown["attempt"], shown["top1_error"]) == ("finished", 4, expected["top1_error"])
    assert run.curves()["train_loss"] == straight.curves()["train_loss"]
    assert events() == ["finished"] * 2


def test_without_progress_the_waits_grow_and_the_eleventh_loss_is_the_last(tiny_data, launches):
    run = submit(tiny_data)
    for seconds in (0, 2, 10, 30, 120, 600, 1800, 3600, 3600, 3600):
        start_running(row_of(run), 1)
        lose(run)
        tomorrow = 86400 * (time.time() // 86400 + 2)
        run_table().note(row_of(run), ended_at=tomorrow - seconds)
        with pytest.raises(NotYet, match="resubmitted at 00:00:00 UTC"):
            resubmit(row_of(run))
        run_table().note(row_of(run), ended_at=time.time() - seconds)
        resubmit(row_of(run))
    lose(run)
    resubmit(row_of(run))
    assert (row_of(run).status, len(launches), events()) == ("failed", 11, ["failed"])
    assert row_of(run).reason == (
        "Worker 0 died. It was resubmitted 10 time(s) without reaching a new checkpoint. "
        f"`convoy resume {run.id}` tries again."
    )

    lose(run.resume(detach=True))
    resubmit(row_of(run))
    assert (row_of(run).status, row_of(run).attempt) == ("queued", 13)


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(retries=st.integers(0, 3), gains=st.lists(st.booleans(), min_size=3, max_size=8))
def test_only_losses_in_a_row_without_a_new_checkpoint_count(tiny_data, retries, gains):
    run, resubmissions = submit(tiny_data, {"recovery.retries": retries}), 0
    for step, has_gained in enumerate(gains, 1):
        if has_gained:
            write_checkpoint(attempt_of(run), step)
            resubmissions = 0
        lose(run)
        resubmit_when_due(run)
        assert row_of(run).status == ("failed" if resubmissions == retries else "queued")
        if (resubmissions := resubmissions + 1) > retries:
            break


@pytest.mark.parametrize(
    ("had_its_turn", "node_groups", "status"), [(False, "", "queued"), (True, "", "failed"), (True, "4x8cpu", "queued")]
)
def test_a_long_wait_in_the_queue_or_for_new_nodes_is_no_setback_and_a_long_start_is(
    tiny_data, monkeypatch, had_its_turn, node_groups, status
):
    monkeypatch.setenv("CONVOY_NODE_GROUPS", node_groups)
    run = submit(tiny_data, {"recovery.retries": 1})
    start_running(row_of(run), 1)
    lose(run)
    resubmit(row_of(run))
    edit(attempt_of(run).record.path, lambda record: record | {"created": time.time() - 2 * LONG_WAIT_SECONDS})
    if had_its_turn:
        start_running(row_of(run), 1)
    lose(run, "Ray could not run the workers.")
    resubmit(row_of(run))
    assert row_of(run).status == status


@pytest.mark.parametrize("driver_dies_in_recording_it", [False, True])
@pytest.mark.parametrize(("status", "cause"), [("diverged", "Lower optim.lr"), ("failed", "is not the data set")])
def test_the_jobs_own_fault_is_never_retried(tiny_data, tmp_path, launches, status, cause, driver_dies_in_recording_it):
    run = submit(shutil.copytree(tiny_data, tmp_path / "data"), {"optim.lr": 1e6, "schedule.max_steps": 4})
    if status == "failed":
        make_dataset(tmp_path / "data", {"train": 14}, overwrite=True)
    if driver_dies_in_recording_it:
        attempt_of(run).outcome.write(compute(run).model_dump_json())
        run_table().move(run.id, 1, "lost")
        resubmit(row_of(run))
    else:
        work(run)
    assert (row_of(run).status, len(launches), events()) == (status, 1, [status])
    assert cause in row_of(run).reason and not run_table().unsettled()


class OutOfMemoryError(RuntimeError):
    """torch's is known by its name."""


@pytest.mark.parametrize(
    ("error", "status"),
    [
        (Outage("The head has gone."), "lost"),
        (OSError(28, "No space left on device"), "lost"),
        (RuntimeError("[gloo/transport/tcp/pair.cc:547] Connection closed by peer"), "lost"),
        (RuntimeError("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"), "lost"),
        (RuntimeError("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling cublasGemmEx"), "lost"),
        (RuntimeError("No CUDA GPUs are available"), "lost"),
        (ConvoyError("There is no model."), "failed"),
        (OutOfMemoryError("CUDA out of memory."), "failed"),
        (RuntimeError("mat1 and mat2 shapes cannot be multiplied"), "failed"),
        (KeyError(), "failed"),
    ],
)
def test_an_error_is_the_machines_fault_or_the_jobs(tmp_path, error, status):
    assert outcome_of_error(error, run_in(tmp_path).attempt(1)).status == status


def test_a_run_that_was_lost_in_stopping_stays_stopped_and_a_lost_one_can_be_stopped(tiny_data, launches):
    stopping, lost = submit(tiny_data), submit(tiny_data)
    attempt_of(stopping).request_stop(StopRequest())
    lose(stopping)
    resubmit(row_of(stopping))
    lose(lost)
    seen = row_of(lost)
    lost.stop()
    resubmit(seen)
    assert [(run.show()["status"], run.show()["reason"]) for run in (stopping, lost)] == [
        ("stopped", "On request.")
    ] * 2
    assert len(launches) == 2 and events() == []


def test_an_absent_head_uses_up_no_retries(tiny_data, monkeypatch, launches):
    run = submit(tiny_data, {"recovery.retries": 1})
    lose(run)
    monkeypatch.setenv("RAY_ADDRESS", address := f"127.0.0.1:{free_port()}")
    run_table().note(row_of(run), cluster=address)
    for _ in range(3):
        with pytest.raises(Outage, match="Cannot reach Ray"):
            resubmit(row_of(run))
    monkeypatch.delenv("RAY_ADDRESS")
    resubmit(row_of(run))
    assert (row_of(run).status, len(launches)) == ("queued", 2)


def test_a_run_whose_folder_has_gone_fails_unless_all_of_the_storage_has(tiny_data):
    run = submit(tiny_data)
    lose(run)
    run_folder(run.id).location.delete()
    with pytest.raises(NotYet, match="Check CONVOY_STORAGE"):
        resubmit(row_of(run))
    submit(tiny_data)
    resubmit(row_of(run))
    assert (row_of(run).status, row_of(run).reason) == ("failed", "Its folder has gone.")


def test_a_run_that_another_database_has_resumed_is_left_to_it(tiny_data, launches):
    run = submit(tiny_data)
    lose(run)
    record = json.loads(attempt_of(run).record.read())
    run_folder(run.id).attempt(2).record.write(json.dumps(record))
    resubmit(row_of(run))
    assert (row_of(run).status, len(launches), run.show()["attempt"]) == ("stopped", 1, 2)
