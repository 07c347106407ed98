import json
import subprocess

import pytest

from tests.cluster.test_interruptions import ENDLESS, run_named, wait_for_step
from tests.command import RAY, tiny_options


@pytest.mark.acceptance
def test_ray_job_stop_is_not_taken_for_a_shutdown(tiny_data, ray_environment):
    job = ["convoy", "train", "vgg-a", "--data", tiny_data, *tiny_options(ENDLESS | {"name": "stopped by ray"})]
    options = ["--no-wait", "--submission-id", "to-stop", "--runtime-env-json"]
    patience = json.dumps({"env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": "300"}})
    subprocess.run([RAY, "job", "submit", *options, patience, "--", *job], env=ray_environment, check=True)
    wait_for_step(run := run_named("stopped by ray"), 5)
    subprocess.run([RAY, "job", "stop", "to-stop"], env=ray_environment, check=True)
    shown = run.wait().show()
    assert (shown["status"], shown["attempt"]) == ("stopped", 1)
    assert shown["reason"] == f"On request, at step {shown['step']}."
