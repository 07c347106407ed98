import hashlib
from collections.abc import Mapping

from convoy_dashboard.index.datasets import name_of
from convoy_dashboard.models import Result, Run
from convoy_platform.papers.comparison import Comparison
from convoy_platform.papers.matching import exact_row, same_cell
from convoy_platform.papers.published import ILSVRC_CLASSES_SHA256, ILSVRC_IMAGES
from convoy_platform.papers.results import Score, Trained
from convoy_platform.recipes.library import is_fast
from convoy_platform.runs.effort import effort_of, size_of
from convoy_workers.evaluation.protocols import summarize_protocols

ILSVRC_BOARD = "ilsvrc2012"
ILSVRC_BOARD_NAME = "ILSVRC-2012 classification"


def result_of(run: Run, score: Score, comparison: Comparison, runs: Mapping[str, Trained]) -> Result:
    tally, published = score.tally, exact_row(score.nets, score.protocols)
    board, board_name = _board_of(run, score)
    sizes = [size_of(net.model) for net in score.nets]
    efforts = (
        [effort_of(str(net.run), net.step) for net in score.nets] if all(net.run in runs for net in score.nets) else []
    )
    models = run.summary["spec"].get("models") or [f"{run.id}@{run.step}"]
    names = [
        _name_at(trained, net.step) if (trained := runs.get(net.run or "")) else model
        for net, model in zip(score.nets, models, strict=True)
    ]
    low, high = tally.intervals()["top1_interval"]
    return Result(
        run=run,
        created=run.created,
        board=board,
        board_name=board_name,
        entry=hashlib.sha256(repr(sorted(zip(models, map(str, score.protocols), strict=True))).encode()).hexdigest(),
        cell=same_cell(published) if published and _can_fill_a_cell(score, runs) else "",
        fingerprint=score.data.fingerprint,
        preset=next((trained.spec.preset for trained in runs.values() if trained.spec.preset), ""),
        name=" + ".join(map(str, names)),
        model=comparison["model"],
        method=summarize_protocols(score.protocols)["method"],
        protocol=comparison["protocol"],
        top1_error=tally.top1_error,
        top5_error=tally.top5_error,
        margin=(high - low) / 2,
        why_not_comparable=" ".join(comparison["reasons"]),
        depth=max(size.depth for size in sizes if size) if all(sizes) else None,
        parameters=sum(size.parameters for size in sizes if size) if all(sizes) else None,
        device_hours=sum(effort.device_hours or 0 for effort in efforts) if efforts else None,
        on_gpu=any(effort.on_gpu for effort in efforts),
    )


def _name_at(run: Trained, step: int | None) -> str:
    return (run.spec.name or run.id) + ("" if step == run.last_step else f"@{step}")


def _board_of(run: Run, score: Score) -> tuple[str, str]:
    images = score.tally.images
    if (score.data.classes_sha256, score.split, images) == (ILSVRC_CLASSES_SHA256, "val", ILSVRC_IMAGES["val"]):
        return ILSVRC_BOARD, ILSVRC_BOARD_NAME
    blacklist = run.summary["spec"].get("blacklist")
    key = hashlib.sha256(f"{score.data.fingerprint} {score.split} {images} {blacklist}".encode()).hexdigest()[:16]
    return key, f"{name_of(run.data)}, {images:,} {score.split} images{', after a blacklist' if blacklist else ''}"


def _can_fill_a_cell(score: Score, runs: Mapping[str, Trained]) -> bool:
    by_the_papers_methods = all(not is_fast(run.spec.recipe) and run.spec.subset.is_whole for run in runs.values())
    return by_the_papers_methods and _is_whole_val(score) and _are_last(score, runs)


def _is_whole_val(score: Score) -> bool:
    return score.split == "val" and score.tally.images == score.data.splits["val"]


def _are_last(score: Score, runs: Mapping[str, Trained]) -> bool:
    """Of a finished run each."""
    ends = [(trained.id, trained.last_step) for trained in runs.values() if trained.status == "finished"]
    return len(ends) == len(score.nets) and all((net.run, net.step) in ends for net in score.nets)
