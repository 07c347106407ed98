import base64
from typing import Any

from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import render

from convoy_dashboard import trying
from convoy_dashboard.samples import thumbnail
from convoy_dashboard.search import usable_models
from convoy_workers.errors import ConvoyError


def page(request: HttpRequest) -> HttpResponse:
    models = usable_models()
    model = request.POST.get("model") or request.GET.get("model") or next((run_id for run_id, _ in models), "")
    context: dict[str, Any] = {"model": model, "suggestions": models, "megabytes": trying.MAX_UPLOAD_BYTES // 10**6}
    if request.method == "POST":
        try:
            image = trying.read_upload(request.FILES.get("image"))
            context |= {
                "guesses": trying.classify(model, image),
                "picture": base64.b64encode(thumbnail(image)).decode(),
            }
        except (ConvoyError, Http404) as error:
            context["error"] = str(error)
    return render(request, "try_it.html", context, status=400 if "error" in context else 200)
