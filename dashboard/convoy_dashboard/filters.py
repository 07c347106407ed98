"""Template filters."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from django import template
from django.utils import timezone
from django.utils.html import escape
from django.utils.safestring import SafeString, mark_safe

from convoy_dashboard.index.datasets import id_of, name_of
from convoy_workers.task_scores import METRIC_NAMES

register = template.Library()
register.filter("data_name", name_of)
register.filter("data_id", id_of)

KINDS = {
    "train": "Training",
    "eval": "Evaluation",
    "localize": "Localisation",
    "detect": "Detection",
    "transfer": "Transfer",
    "explain": "Inspection",
    "pack": "Packing",
    "doctor": "Check",
    "study": "Study",
    "sweep": "Sweep",
}
LABELS = {
    "data": "Data set",
    "preset": "Size",
    "dest": "Destination",
    "asha": "ASHA",
    "init.warm_start": "Warm start",
    "init": "First weights",
    "augment": "Augmentation",
    "optim": "Optimiser",
    "checkpoint": "Checkpoints",
}


@register.filter
def percent(value: float | str | None) -> str:
    return f"{value:.2f}%" if isinstance(value, int | float) else "\N{EN DASH}"


@register.filter
def share(fraction: float) -> str:
    return f"{100 * fraction:.1f}%"


@register.filter
def signed(value: float) -> str:
    return f"{value:+.2f}".replace("-", "\N{MINUS SIGN}")


@register.filter
def brief(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


@register.filter
def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 48 * 3600 else f"{seconds / 86400:.1f} days"


@register.filter
def hours(count: float) -> str:
    return duration(3600 * count)


@register.filter
def ago(moment: datetime) -> str:
    seconds = (timezone.now() - moment).total_seconds()
    return (
        "just now" if seconds < 90 else f"{duration(seconds)} ago" if seconds < 7 * 86400 else f"on {moment:%Y-%m-%d}"
    )


@register.filter
def millions(count: int) -> str:
    return f"{count / 1e6:,.1f} M"


@register.filter
def pairs(mapping: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """A template's `.items` would give the entry of that name, if a user has made one."""
    return [*mapping.items()]


@register.filter
def with_code(message: str) -> SafeString:
    """The platform's messages put commands in backticks."""
    return mark_safe(re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(message)))


@register.filter
def as_label(key: str) -> str:
    return LABELS.get(key, key.replace("_", " ").capitalize())


@register.filter
def kind_name(kind: str) -> str:
    return KINDS.get(kind, kind)


@register.filter
def as_typed(value: Any) -> str:
    """A setting's value as `--set` takes it."""
    if isinstance(value, list | tuple):
        return ",".join(map(as_typed, value))
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


@register.filter
def as_heading(metric: str) -> str:
    name = METRIC_NAMES[metric]
    return name if metric == "map" else name.capitalize()


@register.filter
def placed(corners: Sequence[float], size: Sequence[int]) -> str:
    """A box's CSS, over a picture of that width and height."""
    left, top, right, bottom = (100 * edge / side for edge, side in zip(corners, (*size, *size), strict=True))
    return f"left:{left:.2f}%;top:{top:.2f}%;width:{right - left:.2f}%;height:{bottom - top:.2f}%"


@register.filter
def headline(scores: Sequence[Mapping[str, Any]] | None) -> list[Mapping[str, Any]]:
    """The last by each measure. A run that is under way, or has failed, has none."""
    return [*{score["metric"]: score for score in scores or ()}.values()]
