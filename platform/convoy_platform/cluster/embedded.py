"""The local Ray cluster that all commands under one CONVOY_HOME share.

Its users hold a shared lock. The first starts a keeper process, which runs Ray until it can take that lock for
itself. The kernel drops a dead process's locks, so no crash leaves a cluster behind or a stale one in use.
"""

import fcntl
import json
import os
import secrets
import shutil
import site
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partialmethod
from pathlib import Path

import psutil

from convoy_platform import environment
from convoy_workers.errors import Outage
from convoy_workers.storage import locate

START_SECONDS = 120
LINGER_SECONDS = 5
"""Lets the next command of a script find the cluster still up."""

# Out of the box, Ray listens on every interface, finds its address through a public DNS server, and reports usage.
PRIVATE_RAY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_AUTH_MODE": "token",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "AWS_EC2_METADATA_DISABLED": os.environ.get("AWS_EC2_METADATA_DISABLED", "true"),
}


def _folder() -> Path:
    folder = environment.home() / "cluster"
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


@contextmanager
def _locked(name: str, mode: int) -> Iterator[bool]:
    with (_folder() / name).open("a") as file:
        try:
            fcntl.flock(file, mode)
        except BlockingIOError:
            yield False
        else:
            yield True


def wait_for_end(seconds: float) -> None:
    """Returns once the cluster has ended, or at once if others still use it."""
    with _locked("users.lock", fcntl.LOCK_EX | fcntl.LOCK_NB) as is_unused:
        if is_unused:
            (_folder() / "address.json").unlink(missing_ok=True)  # tells the keeper not to linger
    deadline = time.monotonic() + seconds
    while is_unused and time.monotonic() < deadline:
        with _locked("keeper.lock", fcntl.LOCK_SH | fcntl.LOCK_NB) as has_ended:
            if has_ended:
                return
        time.sleep(0.1)


@contextmanager
def embedded_cluster(cpus: int, gpus: int) -> Iterator[dict[str, str]]:
    """Keeps the cluster up, and gives the environment that a Ray client needs before it imports Ray."""
    if environment.is_in_ray_job() and os.environ.get("HOME") != str(_folder()):
        yield {}  # a job with a home of its own, on the cluster of another
        return
    with _locked("users.lock", fcntl.LOCK_SH):
        yield find_or_start(cpus, gpus)


def find_or_start(cpus: int, gpus: int) -> dict[str, str]:
    """For a user of the cluster. If it has died, this starts another."""
    with _locked("start.lock", fcntl.LOCK_EX):
        return _client_environment() | _find_or_start(cpus, gpus)


def forget_embedded_cluster() -> None:
    """Drivers started from here on find the cluster for themselves, and start another if it has died."""
    for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):
        os.environ.pop(name, None)


def _find_or_start(cpus: int, gpus: int) -> dict[str, str]:
    address_file, keeper = _folder() / "address.json", None
    deadline = time.monotonic() + START_SECONDS
    while time.monotonic() < deadline and not (keeper and keeper.poll() is not None):
        if keeper is None:
            with _locked("keeper.lock", fcntl.LOCK_EX | fcntl.LOCK_NB) as has_no_keeper:
                if has_no_keeper:
                    address_file.unlink(missing_ok=True)
                    keeper = _start_keeper(cpus, gpus)
        if address_file.exists():
            return json.loads(address_file.read_text())
        time.sleep(0.1)
    raise Outage(f"The embedded Ray cluster did not start. See {_folder() / 'keeper.log'}.")


def _client_environment() -> dict[str, str]:
    return PRIVATE_RAY | {"RAY_AUTH_TOKEN_PATH": str(_folder() / "token")}


def make_private_home(folder: Path) -> None:
    """For Ray's services."""
    if not (folder / "token").exists():
        (folder / "token").touch(mode=0o600)
        (folder / "token").write_text(secrets.token_hex(32))
    # Ray asks the cloud providers' metadata addresses where it is, unless this file is in its home.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")


def _start_keeper(cpus: int, gpus: int) -> subprocess.Popen[bytes]:
    make_private_home(folder := _folder())
    of_another_cluster = ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS", "RAY_AUTH_TOKEN", environment.RAY_JOB_VARIABLE)
    inherited = {key: value for key, value in os.environ.items() if key not in of_another_cluster}
    own = {
        "HOME": str(folder),
        "CONVOY_USER_HOME": os.environ.get("CONVOY_USER_HOME") or str(Path.home()),
        "CONVOY_HOME": str(environment.home()),
        "CONVOY_CLUSTER": environment.EMBEDDED,
        "PYTHONUSERBASE": site.getuserbase(),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]),
    }
    with (folder / "keeper.log").open("wb") as log:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", __spec__.name, str(cpus), str(gpus)],
            env=inherited | _client_environment() | own,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )


def _keep(cpus: int, gpus: int) -> None:
    import ray
    from ray._private.parameter import RayParams

    # ray.init has no option for this port. Left fixed, it would break the Jobs API of any second cluster here.
    RayParams.__init__ = partialmethod(RayParams.__init__, dashboard_agent_listen_port=0)
    address_file = locate(_folder() / "address.json")
    with (
        _locked("keeper.lock", fcntl.LOCK_EX),
        _scratch_folder() as scratch,
        ray.init(
            "local",
            num_cpus=cpus,
            num_gpus=gpus,
            object_store_memory=200 << 20,
            dashboard_port=0,
            log_to_driver=False,
            _temp_dir=scratch,
        ) as context,
    ):
        addresses = {
            "RAY_ADDRESS": context.address_info["gcs_address"],
            "RAY_API_SERVER_ADDRESS": f"http://{context.dashboard_url}",
        }
        # Without this file, Ray hands a job's driver the address of any cluster that it finds on the machine.
        Path(scratch, "ray_current_cluster").write_text(addresses["RAY_ADDRESS"])
        address_file.write(json.dumps(addresses))
        vital = [child for child in psutil.Process().children() if child.name() in ("gcs_server", "raylet")]
        last_used = time.monotonic()
        while address_file.exists():
            time.sleep(0.25)
            with _locked("users.lock", fcntl.LOCK_EX | fcntl.LOCK_NB) as is_unused:
                if not is_unused:
                    last_used = time.monotonic()
                has_crashed = not all(map(_is_alive, vital))
                if has_crashed or time.monotonic() - last_used > LINGER_SECONDS:
                    address_file.delete()  # under the lock, so that no new user can be handed this address
        if has_crashed:
            shutil.copytree(f"{scratch}/session_latest/logs", _folder() / "crash-logs", dirs_exist_ok=True)


@contextmanager
def _scratch_folder() -> Iterator[str]:
    # Ray's sockets live here, and a socket's path may have only about 100 bytes.
    with tempfile.TemporaryDirectory(prefix="convoy-", dir="/tmp", ignore_cleanup_errors=True) as folder:
        os.environ["TMPDIR"] = folder  # Ray's services leave files of their own behind
        yield folder


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


if __name__ == "__main__":
    _keep(*map(int, sys.argv[1:]))
