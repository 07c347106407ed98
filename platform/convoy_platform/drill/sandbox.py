"""Running a drill where it can touch nothing of the user's, and leaving nothing behind."""

import ctypes
import fcntl
import os
import secrets
import shutil
import signal
import site
import socket
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from convoy_platform.cluster.embedded import PRIVATE_RAY, make_private_home
from convoy_platform.drill.plan import DrillSettings, Kind, Report, plan_faults
from convoy_platform.drill.seaweed import remove_seaweed_sockets
from convoy_workers.errors import ConvoyError

REPORT_FILE = "report.json"
DISK_MEGABYTES = 200
INHERITED = ("LANG", "LC_ALL", "LD_LIBRARY_PATH", "PYTHONPATH", "TZ")
NEED_S3: tuple[Kind, ...] = ("s3-refuses", "s3-hangs")

_PR_SET_CHILD_SUBREAPER = 36
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def run_drill(settings: DrillSettings, keep: Path | None) -> Report:
    isolation = _isolation()
    report = Report(settings=settings, skipped=_impossible(settings, bool(isolation)))
    _check(report, keep)
    strangers = psutil.Process().children()  # such as the shell's `>(tee log)`
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # orphans stay this process's descendants
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    # Ray's sockets live here, and a socket's path may have only about 100 bytes.
    with tempfile.TemporaryDirectory(prefix="convoy-", dir="/tmp", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        (folder / REPORT_FILE).write_text(report.model_dump_json(exclude={"ok"}))
        command = [*isolation, sys.executable, "-P", "-m", "convoy_platform.drill.conductor", name, str(keep or "")]
        try:
            exit_code = subprocess.call(
                command, env=_environment(folder, bool(isolation)), cwd=folder, stdout=sys.stderr
            )
        finally:
            _tidy_up(folder, strangers)
        if exit_code:
            raise ConvoyError("The drill itself broke down. Its output above says where.")
        return Report.model_validate_json((folder / REPORT_FILE).read_text())


def send(processes: Iterable[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def _tidy_up(folder: Path, strangers: list[psutil.Process]) -> None:
    while children := [child for child in psutil.Process().children() if child not in strangers]:
        send(children, signal.SIGKILL)  # their own children are then this process's
        psutil.wait_procs(children, timeout=1)
    remove_seaweed_sockets(folder / "s3")


def furnish(disk: Path) -> None:
    """From within: gives the namespaces, where there are any, a small disk and a loopback device."""
    disk.mkdir()
    if os.environ["CONVOY_DRILL_ISOLATED"]:
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={DISK_MEGABYTES}m", "tmpfs", disk], check=True)
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def _isolation() -> list[str]:
    """The start of a command that gets mounts and a network of its own. Containers often forbid that."""
    command = ["unshare", "--mount", "--net", *(["--map-root-user"] if os.geteuid() else [])]
    probe = [*command, "mount", "-t", "tmpfs", "tmpfs", "/tmp"]
    return command if shutil.which("unshare") and subprocess.run(probe, capture_output=True).returncode == 0 else []


def _impossible(settings: DrillSettings, is_isolated: bool) -> dict[Kind, str]:
    reasons: dict[Kind, str] = {}
    if not is_isolated:
        reasons["fill-disk"] = "It needs a disk of its own, and `unshare --mount` is not allowed here."
    if not shutil.which("weed"):
        reasons |= dict.fromkeys(NEED_S3, "It needs SeaweedFS's program `weed` on the PATH.")
    return {kind: reason for kind, reason in reasons.items() if kind in settings.only}


def _check(report: Report, keep: Path | None) -> None:
    settings = report.settings
    if settings.storage == "s3" and not shutil.which("weed"):
        raise ConvoyError("--storage s3 needs SeaweedFS's program `weed` on the PATH.")
    if not report.kinds:
        raise ConvoyError(f"{settings.only[0]} cannot be staged. {report.skipped[settings.only[0]]}")
    plan_faults(settings, report.kinds)
    if keep and keep.exists():
        raise ConvoyError(f"{keep} exists already. Give --keep a new folder.")


def _environment(folder: Path, is_isolated: bool) -> dict[str, str]:
    """None of the user's clusters, storage, databases, keys or proxies."""
    make_private_home(folder)
    return {
        **{name: os.environ[name] for name in INHERITED if name in os.environ},
        **PRIVATE_RAY,
        **dict.fromkeys(("HOME", "TMPDIR", "RAY_TMPDIR"), str(folder)),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_AUTH_TOKEN_PATH": str(folder / "token"),
        "REPORTER_UPDATE_INTERVAL_MS": "600000",  # each Ray node would keep measuring the whole machine
        "AWS_ACCESS_KEY_ID": "drill",
        "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
        "AWS_EC2_METADATA_DISABLED": "true",
        "CUDA_VISIBLE_DEVICES": "",
        "CONVOY_HOME": str(folder / "disk" / "home"),
        "CONVOY_SHARD_CACHE_GB": "0",  # or a set of this size would be read from S3 only once
        "CONVOY_DRILL_ISOLATED": "yes" if is_isolated else "",
    }
