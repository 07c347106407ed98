"""The drill from start to end, within its sandbox."""

import os
import random
import shutil
import signal
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from convoy_platform.drill import faults, servers
from convoy_platform.drill.faults import Stage
from convoy_platform.drill.plan import Fault, Report, plan_faults
from convoy_platform.drill.sandbox import NEED_S3, REPORT_FILE, furnish
from convoy_platform.drill.seaweed import free_port
from convoy_platform.drill.servers import Problem, wait_for
from convoy_platform.drill.toy import WORKERS, ToyRun, set_pause, write_data
from convoy_platform.drill.verdict import compare
from convoy_platform.runs.states import Status
from convoy_workers.storage import locate
from convoy_workers.training.checkpoints import list_checkpoints

STEP_SECONDS = 0.05


def conduct(report: Report, folder: Path, running: ExitStack) -> None:
    settings, kinds = report.settings, report.kinds
    _say("Starting Ray, a supervisor and the other servers.")
    mlflow_port, s3_port = free_port(), free_port()
    os.environ["RAY_ADDRESS"] = f"http://127.0.0.1:{free_port()}"
    os.environ["MLFLOW_TRACKING_URI"] = f"http://127.0.0.1:{mlflow_port}"
    if settings.storage == "s3":
        os.environ["CONVOY_STORAGE"] = str(servers.in_bucket("storage", s3_port))
    uses_s3 = settings.storage == "s3" or any(kind in NEED_S3 for kind in kinds)
    s3 = running.enter_context(servers.s3_store(folder / "s3", s3_port)) if uses_s3 else None
    head, *nodes = servers.ray_cluster(folder, WORKERS)
    mlflow, supervisor = servers.mlflow(folder, mlflow_port), servers.supervisor()
    for group in ([head, mlflow, supervisor], nodes):
        for server in group:
            running.enter_context(server)
        for server in group:
            server.wait_until_ready()
    if s3:
        s3.wait_until_ready()
    write_data(data := servers.in_bucket("data", s3_port) if s3 else locate(folder / "data"))

    _say(f"Training for {settings.steps:,} steps in peace.")
    set_pause(0)
    (reference := ToyRun(settings, data, "undisturbed")).finish(settings.steps)
    if reference.row.attempt > 1:
        raise Problem("The undisturbed run was lost by itself. The machine may be short of memory.")

    _say(f"Training again, through {settings.faults} fault(s).")
    set_pause(STEP_SECONDS)
    run, chance = ToyRun(settings, data, "disturbed"), random.Random(settings.seed)
    stage = Stage(run, head, nodes, supervisor, mlflow, s3, data, folder / "disk", settings.outage_seconds, chance)
    for fault in plan_faults(settings, kinds):
        _inflict(fault, stage)
        report.faults.append(fault)
        report.attempts = run.row.attempt
        pause = "did not pause" if (took := fault.seconds_to_resume) is None else f"went on after {took:.0f} s"
        _say(f"{len(report.faults):3}. {fault.kind} at step {fault.step}: attempt {report.attempts} {pause}.")
    set_pause(0)
    run.finish(settings.steps)
    stage.lasting.close()
    wait_for("the supervisor to catch MLflow up", lambda: not run.row.is_untracked)
    report.attempts, report.comparisons = run.row.attempt, compare(run.folder, reference.folder)


def _inflict(fault: Fault, stage: Stage) -> None:
    run = stage.run
    run.wait_for_step(fault.step)
    # Faults with no checkpoint between them are resubmitted ever more slowly, which would only make the drill long.
    run.wait_for("a new checkpoint", lambda: _has_gained_ground(run))
    attempt, fault.step = run.attempt, run.step()

    if fault.kind in faults.LASTING:
        _end(stage.lasting)
        stage.lasting.enter_context(faults.LASTING[fault.kind](stage))
        run.wait_for_step(run.step() + 1)
        return
    if fault.kind in faults.ENDING_THE_ATTEMPT:
        set_pause(faults.SLOW_STEP_SECONDS / 4)
    (faults.ENDING_THE_ATTEMPT | faults.OUTAGES)[fault.kind](stage)
    over = time.monotonic()
    held_at = run.step(attempt) if fault.kind in faults.OUTAGES else float("inf")
    run.wait_for("the next step", lambda: run.step(latest := run.attempt) > (held_at if latest == attempt else 0))
    fault.seconds_to_resume = round(time.monotonic() - over, 1)
    _end(stage.lasting)


def _has_gained_ground(run: ToyRun) -> bool:
    row, saved = run.row, list_checkpoints(run.folder)
    is_fresh = len(saved) > 1 and saved[-1].attempt == row.attempt and saved[-1].step > row.resumed_step
    return is_fresh and row.status == Status.RUNNING


def _end(lasting: ExitStack) -> None:
    set_pause(faults.SLOW_STEP_SECONDS)  # a server takes a while to start
    lasting.close()
    set_pause(STEP_SECONDS)


def _say(message: str) -> None:
    with suppress(OSError):
        print(message, flush=True)


def _keep_evidence(folder: Path, keep: Path) -> None:
    shutil.copytree(folder / "disk" / "home", keep)
    for session in folder.glob("*/session_2*"):
        with suppress(shutil.Error):  # Ray is still at work in it
            shutil.copytree(session / "logs", keep / "ray-logs" / session.relative_to(folder))


def main(folder: Path, keep: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # the process outside tidies up
    report, began = Report.model_validate_json((folder / REPORT_FILE).read_text()), time.monotonic()
    furnish(folder / "disk")
    running = ExitStack()  # never closed: the process outside ends the servers, and far more quickly
    try:
        conduct(report, folder, running)
    except Problem as problem:
        report.problem = str(problem)
    finally:
        if keep:
            _keep_evidence(folder, Path(keep))
    report.seconds = round(time.monotonic() - began)
    (folder / REPORT_FILE).write_text(report.model_dump_json())


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
