"""The doctor's checks of the services, which a driver makes, and all of an attempt's checks as users see them."""

from typing import Any

from convoy_platform.runs.states import UNSETTLED, Status
from convoy_platform.runs.supervisors import is_supervised
from convoy_platform.runs.table import Row
from convoy_platform.tracking.mlflow_record import sync_within
from convoy_workers.doctor.findings import CHECKS, NEEDED_BY_THE_REST, Finding, read_findings, record_finding
from convoy_workers.run_folder import AttemptFolder

MLFLOW_SECONDS = 60

_NETWORK = (
    "Every node must reach every other, on all ports. Where a node has several networks, name the right one in "
    "NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME."
)
_MEMORY = "The likeliest cause is too little memory: lower optim.micro_batch, or give the nodes more."
MENDS_IF_CUT_SHORT = {
    "workers": "Every node needs the same Convoy, the data and CONVOY_STORAGE at the same addresses, and a way to "
    "every other node on all ports.",
    **dict.fromkeys(("versions", "clocks", "collectives", "network"), _NETWORK),
    **dict.fromkeys(("memory", "gradients"), _MEMORY),
}


def check_services(row: Row, attempt: AttemptFolder) -> None:
    record_finding(attempt, "mlflow", _check_mlflow(attempt))
    record_finding(attempt, "supervisor", _check_supervisor(row))


def _check_mlflow(attempt: AttemptFolder) -> Finding:
    if fault := sync_within(attempt.run, MLFLOW_SECONDS):
        return Finding(text=f"MLflow did not take this job's record: {fault}").failure(
            "Check MLFLOW_TRACKING_URI, its credentials, and the server's --allowed-hosts. "
            "A run would carry on, but be missing from MLflow until it answers."
        )
    return Finding(text="MLflow took this job's record.")


def _check_supervisor(row: Row) -> Finding:
    if is_supervised(row.cluster, stand_ins_count=False):
        return Finding(text="A supervisor watches this cluster's runs.")
    return Finding(text="No supervisor is running. A run would start one that ends with its own machine.").warning(
        "To outlast a restart, keep `convoy up` or `convoy supervisor` running as a service, with the same "
        "DATABASE_URL, CONVOY_STORAGE and RAY_ADDRESS."
    )


def summarize_checks(row: Row, attempt: AttemptFolder) -> dict[str, Any]:
    findings = read_findings(attempt)
    left = [check for check in CHECKS if check not in findings]
    if row.status == Status.FAILED and left and not _ended_by_its_checks(findings):
        mend = MENDS_IF_CUT_SHORT.get(left[0], f"`convoy logs {row.id}` may say more.")
        findings[left.pop(0)] = Finding(text=row.reason or "The job ended here.").failure(mend)
    if row.status not in UNSETTLED:
        findings |= dict.fromkeys(left, Finding(status="skipped", text="The job ended before this check."))
    checks = [{"name": check, **finding.model_dump(exclude={"format"})} for check, finding in findings.items()]
    return {
        "ok": None if row.status in UNSETTLED else row.status == Status.FINISHED,
        "checks": checks,
        "projected_seconds": findings["duration"].figures.get("projected_seconds") if "duration" in findings else None,
    }


def _ended_by_its_checks(findings: dict[str, Finding]) -> bool:
    return any(findings[check].status == "failed" for check in NEEDED_BY_THE_REST if check in findings)
