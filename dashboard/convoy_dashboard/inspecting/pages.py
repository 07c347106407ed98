"""A run's Inspect tab. It only submits jobs, whose pages show the results."""

import secrets
from collections.abc import Sequence
from typing import Any, cast

from django.db.models import Q
from django.http import Http404, HttpRequest, HttpResponse, QueryDict
from django.http.response import HttpResponseBase
from django.shortcuts import redirect, render
from django.views.decorators.http import require_http_methods, require_safe
from django_htmx.http import HttpResponseClientRedirect
from pydantic import TypeAdapter, ValidationError

from convoy_dashboard import trying
from convoy_dashboard.access import user_of
from convoy_dashboard.index.runs import find
from convoy_dashboard.inspecting import work
from convoy_dashboard.models import DataSet, Run
from convoy_dashboard.search import usable_models
from convoy_platform.explaining import list_layers
from convoy_platform.runs.records import run_folder
from convoy_workers.data.orientation import IMAGENET_FILE
from convoy_workers.data.packing.images import DamagedImageError, checked_size
from convoy_workers.errors import ConvoyError
from convoy_workers.explain.config import MOST_IMAGES, PROJECTING_VIEWS, VIEWS, Mark, ViewName, usual_window
from convoy_workers.training.checkpoints import list_checkpoints

EARLIER_SHOWN = 50
TYPED = ("data", "split", "sample", "features", "count", "guided", "window", "stride", "seed", "workers")


@require_http_methods(["GET", "HEAD", "POST"])
def tab(request: HttpRequest, run_id: str) -> HttpResponse:
    run = find(run_id)
    model, is_trained = work.model_of(run), run.kind == "train"
    views = [name for name in VIEWS if is_trained or name != "evolution"]
    if (view := cast(ViewName, request.GET.get("view", "deconvnet"))) not in views:
        raise Http404(f"There is no such view. Choose from: {', '.join(views)}.")
    if request.method == "POST":
        return _submit(request, run, view)
    of_this_net = Q(sources__contains=run.id) if is_trained else Q(summary__spec__models__0=model)
    earlier = Run.objects.filter(of_this_net, kind="explain").order_by("-created")[:EARLIER_SHOWN]
    context: dict[str, Any] = {"run": run, "model": model, "view": view, "views": views, "earlier": earlier}
    if user_of(request).may_submit:
        try:
            context |= _form(request.GET, run, view)
        except ConvoyError as error:
            context["obstacle"] = str(error)
    return render(request, "inspect.html", context)


def _form(given: QueryDict, run: Run, view: ViewName) -> dict[str, Any]:
    card, rules = work.card_of(run), VIEWS[view]
    layers, chosen = list_layers(card.model, len(card.classes)), given.get("layers", "").split(",")
    labels = ("A low layer", "A high layer") if view in ("invariance", "correspondence") else ("Layer",)
    return {
        "rules": rules,
        "given": given,
        "projects": view in PROJECTING_VIEWS,
        "checkpoints": list_checkpoints(run_folder(run.id)),
        "layers": layers,
        "layer_choices": [*zip(labels, [*chosen, ""], strict=False)],
        "classes": card.class_names,
        "datasets": DataSet.objects.order_by("name").only("name", "location"),
        "data": given.get("data", run.data if view in PROJECTING_VIEWS else ""),
        "suggestions": [each for each in usable_models() if each[0] != run.id],
        "crop": card.model.crop,
        "as_stored": IMAGENET_FILE.pattern,
        "crop_share": card.model.crop / card.train_scale[0],
        "usual_window": usual_window(view, card.model.crop),
        "most_images": MOST_IMAGES,
        "megabytes": trying.MAX_UPLOAD_BYTES // 10**6,
        "request_key": secrets.token_hex(16),
    }


def _submit(request: HttpRequest, run: Run, view: ViewName) -> HttpResponse:
    """The page stays as it is after a refusal, since a browser would not give the chosen files back."""
    is_htmx = "HX-Request" in request.headers
    try:
        uploads = work.read_uploads(request.FILES.getlist("images"))
        settings = _settings(request.POST, run, view, uploads)
        job = work.submit(settings, uploads, user_of(request), request.POST.get("request_key", ""))
    except ConvoyError as error:
        if not is_htmx:
            raise
        return render(request, "parts/inspect_refusal.html", {"error": str(error)})
    landing = redirect("run", job.id)
    return HttpResponseClientRedirect(landing["Location"]) if is_htmx else landing


def _settings(form: QueryDict, run: Run, view: ViewName, uploads: Sequence[work.Upload]) -> dict[str, Any]:
    def filled(key: str) -> list[str]:
        return [value.strip() for value in form.getlist(key) if value.strip()]

    models = [f"{run.id}@{step}" for step in filled("step")]
    if view == "evolution" and len(models) < 2:
        raise ConvoyError("Tick two or more epochs.")
    settings: dict[str, Any] = {key: values[0] for key in TYPED if (values := filled(key))}
    settings |= {"view": view, "models": [*(models or [work.model_of(run)]), *filled("beside")]}
    settings |= {"layers": filled("layers"), "true_classes": filled("true_class")}
    if view == "correspondence":
        settings["marks"] = _in_pixels(form.get("marks") or "[]", uploads)
    return settings


def _in_pixels(text: str, uploads: Sequence[work.Upload]) -> list[dict[str, Any]]:
    """The page gives each mark as fractions of its image's width and height."""
    try:
        sizes = [checked_size(content) for _, content in uploads]
        marks = [(mark, *sizes[mark.image]) for mark in TypeAdapter(list[Mark]).validate_json(text)]
    except DamagedImageError as error:
        raise ConvoyError(f"Cannot use one of the images: {error}.") from error
    except (ValidationError, IndexError) as error:
        raise ConvoyError("The marks do not fit the images. Choose the images and mark them again.") from error
    if not marks:
        raise ConvoyError("Choose two or more images, and click the same part on each.")
    return [
        dict(mark) | {"x": round(mark.x * width, 1), "y": round(mark.y * height, 1)} for mark, height, width in marks
    ]


@require_safe
def result_file(request: HttpRequest, run_id: str, name: str) -> HttpResponseBase:
    return work.result_response(find(run_id), name)
