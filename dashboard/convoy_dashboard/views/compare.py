import statistics
from typing import Any

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from convoy_dashboard import charts
from convoy_dashboard.filters import as_typed
from convoy_dashboard.models import Run
from convoy_platform.runs.records import RUN_ID
from convoy_platform.specs import flatten
from convoy_workers.errors import ConvoyError

MOST_RUNS = 20
RUNS_OFFERED = 200


@require_safe
def page(request: HttpRequest) -> HttpResponse:
    runs, by_seed = _chosen(request), "seeds" in request.GET
    groups = charts.seed_groups(runs)
    colours = {
        run.id: colour for colour, group in enumerate(groups if by_seed else [[run] for run in runs]) for run in group
    }
    specs = [flatten(run.summary["spec"]) for run in runs]
    values = {key: [as_typed(spec.get(key)) for spec in specs] for spec in specs for key in spec if key != "name"}
    others = Run.objects.filter(kind="train").exclude(id__in=colours).order_by("-created")
    context = {
        "runs": [(run, colours[run.id] % 8, [other.id for other in runs if other != run]) for run in runs],
        "offered": others.values_list("id", "name", "model")[:RUNS_OFFERED],
        "charts": charts.COMPARED,
        "differences": {key: row for key, row in values.items() if len(set(row)) > 1},
        "repeats": [_spread(group) for group in groups if len(group) > 1],
        "by_seed": by_seed,
        "lacks_some": len(runs) < len({*request.GET.getlist("run")} - {""}),
        "mixes_data": len({run.fingerprint for run in runs}) > 1,
    }
    return render(request, "compare.html", context)


@require_safe
def chart_data(request: HttpRequest) -> HttpResponse:
    runs = _chosen(request)
    found = charts.overlays(runs, charts.Window(request.GET), "seeds" in request.GET)
    return JsonResponse({"charts": found, "live": any(run.is_active for run in runs)})


def _chosen(request: HttpRequest) -> list[Run]:
    """An evaluation stands for the runs that it scored."""
    asked = [run_id for run_id in dict.fromkeys(request.GET.getlist("run")) if run_id]
    if len(asked) > MOST_RUNS:
        raise ConvoyError(f"Up to {MOST_RUNS} runs can be compared at once, and {len(asked)} are chosen.")
    known = Run.objects.only("kind", "sources").in_bulk(filter(RUN_ID.fullmatch, asked))
    wanted = [
        each
        for run in filter(None, map(known.get, asked))
        for each in (run.sources.split() if run.kind == "eval" else [run.id])
    ]
    found = Run.objects.filter(kind="train").in_bulk(wanted)
    return [found[run_id] for run_id in dict.fromkeys(wanted) if run_id in found][:MOST_RUNS]


def _spread(group: list[Run]) -> dict[str, Any]:
    """One finished run for each seed: a repeat of a seed would make the spread look smaller than it is."""
    done = list({run.seed: run for run in group if run.status == "finished" and run.top1_error is not None}.values())
    errors = [[getattr(run, key) for run in done] for key in ("top1_error", "top5_error")]
    spreads = [(statistics.mean(each), statistics.stdev(each)) for each in errors] if len(done) > 1 else []
    return {"first": group[0], "seeds": sorted(run.seed or 0 for run in done), "spreads": spreads}
