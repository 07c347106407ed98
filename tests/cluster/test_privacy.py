import ipaddress
import json
import os
import re
import subprocess
import urllib.error
import urllib.request
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.command import CONVOY, RAY, start, tiny_options, wait_until
from tests.services import program

CALL = re.compile(r'^(\d+) +(\w+)\((\d+)(?:.*?(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)")?', re.MULTILINE)


def is_loopback(text):
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def listening_addresses(home):
    """Also those of sockets that listen without a bind, which the trace shows no address for."""
    for connection in psutil.net_connections():
        with suppress(psutil.Error):
            if connection.status == "LISTEN" and psutil.Process(connection.pid).environ().get("CONVOY_HOME") == home:
                yield connection.laddr.ip


def test_a_whole_job_on_a_new_cluster_stays_on_loopback_and_leaves_nothing_running(tiny_data, tmp_path):
    trace = tmp_path / "trace"
    strace = [
        program("strace"),
        "-fqq",
        "--seccomp-bpf",
        "-e",
        "trace=bind,listen,connect,sendto,sendmmsg",
        "-o",
        trace,
    ]
    job = [CONVOY, "train", "vgg-a", "--data", tiny_data, "--workers", "2", *tiny_options()]
    # strace returns only when every process that the command started, however far down, has ended.
    home, listening = str(tmp_path / "home"), set()
    with subprocess.Popen([*strace, *job], env=os.environ | {"CONVOY_HOME": home}) as traced:
        wait_until(lambda: listening.update(listening_addresses(home)) or traced.poll() is not None, seconds=300)
    assert traced.returncode == 0
    assert listening and all(map(is_loopback, listening))

    calls = CALL.findall(trace.read_text(errors="replace"))
    assert {"bind", "listen", "connect"} <= {name for _, name, _, _ in calls}
    assert not [call for call in calls if call[3] and not is_loopback(call[3])]
    assert "htons(53)" not in trace.read_text(errors="replace")


@pytest.mark.acceptance
def test_a_job_joins_its_own_cluster_where_there_are_two(ray_environment, tmp_path):
    with start("cluster", "serve", env=os.environ | {"CONVOY_HOME": str(tmp_path)}) as serving:
        try:
            for variables in (ray_environment, os.environ | json.loads(serving.stdout.readline())["environment"]):
                job = [RAY, "job", "submit", "--", "printenv", "RAY_ADDRESS"]
                assert variables["RAY_ADDRESS"] in subprocess.check_output(job, env=variables, text=True).splitlines()
        finally:
            serving.terminate()


def test_the_jobs_api_needs_the_token(ray_environment):
    with pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.urlopen(f"{ray_environment['RAY_API_SERVER_ADDRESS']}/api/jobs/")
    assert Path(ray_environment["RAY_AUTH_TOKEN_PATH"]).stat().st_mode & 0o077 == 0
