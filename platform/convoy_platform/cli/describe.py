"""Runs and comparisons in words."""

import time
from datetime import timedelta
from typing import Any

from convoy_platform.cli.output import percent, table

SKIPPED_IMAGES_SHOWN = 20
IDLE_SECONDS_WORTH_SHOWING = 60
FIGURES = {
    "epoch": "epoch {:.2f}",
    "train_loss": "loss {:.3f}",
    "top1_error": "top-1 error {:.1f}%",
    "images_per_second": "{:,.1f} images/s",
    "data_wait_percent": "data wait {:.0f}%",
}


def describe_progress(progress: dict[str, Any]) -> str:
    total = "" if progress["total"] is None else f"/{progress['total']:,}"
    parts = [f"{progress['phase']} {progress['done']:,}{total}"]
    parts += [form.format(progress["figures"][name]) for name, form in FIGURES.items() if name in progress["figures"]]
    if (idle := time.time() - progress["changed"]) > IDLE_SECONDS_WORTH_SHOWING:
        parts.append(f"no progress for {timedelta(seconds=round(idle))}")
    elif progress["seconds_left"] is not None:
        parts.append(f"{timedelta(seconds=round(progress['seconds_left']))} left")
    return ", ".join(parts)


def describe_run(run: dict[str, Any]) -> str:
    protocol = run.get("protocol")
    facts = [
        ("run", run["run"]),
        ({"train": "name", "eval": "scored", "pack": "data"}[run["kind"]], run["name"]),
        ("status", run["status"]),
        ("reason", run["reason"]),
        ("progress", run["progress"] and describe_progress(run["progress"])),
        (
            "checkpoint",
            f"step {run['step']:,}, epoch {run['epoch']:.4g}, rate {run['lr']:.3g}" if run.get("lr") else None,
        ),
        ("top-1 error", percent(run.get("top1_error"))),
        ("top-5 error", percent(run.get("top5_error"))),
        ("protocol", protocol and _describe_protocol(protocol, run["images"], run.get("skipped_at_packing"))),
        ("weights", run.get("weights")),
        ("classes", len(run["classes"]) if "classes" in run else None),
        *((split, f"{count:,} images") for split, count in run.get("splits", {}).items()),
    ]
    skipped = run.get("skipped", [])
    facts += [("skipped", f"{image['name']}: {image['reason']}") for image in skipped[:SKIPPED_IMAGES_SHOWN]]
    if len(skipped) > SKIPPED_IMAGES_SHOWN:
        facts.append(("skipped", f"{len(skipped) - SKIPPED_IMAGES_SHOWN:,} more, all named in manifest.json"))
    return table(None, [fact for fact in facts if fact[1] is not None])


def _describe_protocol(protocol: dict[str, Any], images: int, skipped: int | None) -> str:
    scales = ",".join(map(str, protocol["scales"]))
    short = f" ({skipped:,} damaged ones were left out when packing)" if skipped else ""
    return f"{protocol['method']} at Q={scales} on {images:,} {protocol['split']} images{short}"


def describe_comparison(rows: list[dict[str, Any]]) -> str:
    header = ("run", "S", "protocol", "top-1", "top-5", "paper's row", "top-1", "top-5", "difference")
    lines = [table(header, map(_comparison_cells, rows))]
    for row in rows:
        if row["comparable"]:
            lines += [
                f"\n{row['run']} departs from the paper:",
                *(f"  - {line}" for line in row["departures"]),
            ]
        else:
            lines += [
                f"\n{row['run']} is not comparable with the paper:",
                *(f"  - {line}" for line in row["reasons"]),
            ]
    return "\n".join(lines)


def _comparison_cells(row: dict[str, Any]) -> list[object]:
    ours = [
        row["run"],
        row["train_scale"],
        row["protocol"],
        percent(row["top1_error"]),
        percent(row["top5_error"]),
    ]
    theirs: list[object] = [None] * 3
    if paper := row["paper"]:
        source = f"table {paper['table']}, S={paper['train_scale']}, {paper['protocol']}"
        theirs = [source, f"{paper['top1_error']}%", f"{paper['top5_error']}%"]
    gap = f"{row['top1_difference']:+.2f} / {row['top5_difference']:+.2f}" if row["comparable"] else "not comparable"
    return [*ours, *theirs, gap]
