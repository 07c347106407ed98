"""A cluster that Convoy did not start, with two CPUs."""

import os
import secrets
import tempfile
from pathlib import Path

import pytest

from convoy_platform import api
from convoy_platform.cluster.embedded import PRIVATE_RAY
from tests.command import RAY, convoy, refusal, tiny_options
from tests.services import free_port, serving


@pytest.fixture(scope="module")
def client_variables():
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as scratch:
        Path(scratch, "ray_bootstrap_config.yaml").write_text("{}")
        private = PRIVATE_RAY | {"HOME": scratch, "RAY_TMPDIR": scratch, "RAY_AUTH_TOKEN": secrets.token_hex(16)}
        ports = {name: free_port() for name in ("port", "node-manager-port", "dashboard-agent-listen-port")}
        command = [
            *(RAY, "start", "--head", "--block", "--num-cpus=2", "--num-gpus=0", "--object-store-memory=100000000"),
            *("--include-dashboard=false", "--min-worker-port=0", "--max-worker-port=0"),
            *(f"--{name}={port}" for name, port in ports.items()),
        ]
        with serving(command, ports["node-manager-port"], env=os.environ | private):
            yield private | {"RAY_ADDRESS": f"127.0.0.1:{ports['port']}"}


@pytest.mark.acceptance
def test_a_run_takes_its_cores(client_variables, tiny_data):
    run = convoy(
        "train", "vgg-a", "--data", tiny_data, "--workers", 2, *tiny_options(), env=os.environ | client_variables
    )
    assert (run["status"], run["step"]) == ("finished", 26)
    assert any("2 x cpu" in line for line in api.Run(run["run"]).logs())


def test_more_workers_than_it_can_ever_hold_are_refused(client_variables, tiny_data):
    job = ["train", "vgg-a", "--data", tiny_data, "--workers", 3, *tiny_options()]
    assert "never hold more than 2" in refusal(*job, env=os.environ | client_variables)


@pytest.mark.parametrize("scheme", ["", "http://"])
def test_a_cluster_that_is_down_is_named(tiny_data, scheme):
    address = f"{scheme}127.0.0.1:{free_port()}"
    environment = os.environ | PRIVATE_RAY | {"RAY_ADDRESS": address, "RAY_AUTH_TOKEN": "any"}
    assert address in refusal("train", "vgg-a", "--data", tiny_data, *tiny_options(), env=environment)
