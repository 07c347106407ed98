import pytest

from convoy_platform import api
from convoy_platform.cli.describe import describe_run
from convoy_platform.tracking.mlflow_record import page_of
from convoy_workers.doctor.findings import CHECKS
from tests.command import convoy, tiny_options


@pytest.mark.acceptance
def test_a_failed_check_fails_the_command(tiny_data):
    options = tiny_options({"checkpoint.keep": 10**10})
    shown = convoy("doctor", "vgg-a", "--data", tiny_data, *options, exit_code=1)
    assert (shown["ok"], shown["status"], shown["error"]) == (False, "failed", "These checks failed: checkpoints.")
    assert [check["name"] for check in shown["checks"]] == list(CHECKS)
    statuses = {check["name"]: check["status"] for check in shown["checks"]}
    assert [statuses[name] for name in ("mlflow", "supervisor", "gradients")] == ["passed", "warning", "passed"]
    assert shown["projected_seconds"] > 0

    (run,) = api.runs("doctor")
    assert "lower checkpoint.keep" in describe_run(run.show()) and "Check of checkpoints: failed." in str(run.logs())
    assert page_of(run.id) and not api.runs()
