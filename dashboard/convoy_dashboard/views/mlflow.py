"""MLflow's own pages and API, behind the dashboard's login. They only read: the runs' folders are the truth."""

import os
import re
from urllib.parse import urlsplit

import httpx
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_safe

from convoy_dashboard import health
from convoy_dashboard.access import CONTENT_POLICY, viewers_too
from convoy_dashboard.index.runs import find
from convoy_dashboard.views.errors import refusal
from convoy_platform.runs.records import run_folder
from convoy_platform.services.mlflow_server import PREFIX, outside_address, own_server
from convoy_platform.tracking.mlflow_record import page_of, sync_within

PLAIN_PATH = re.compile(r"(/[\w-]+(\.[\w-]+)*)*/?", re.ASCII)
# Not its assistant, gateway or webhooks, which can run programs or call other hosts.
RECORDS = re.compile(
    r"|static-files/.*|graphql|health|version|(model-versions/)?get-artifact|(ajax-)?api/[23]\.0/mlflow/"
    r"(experiments|runs|metrics|artifacts|registered-models|model-versions|logged-models|server-info)(/.*)?"
)
READS_BY_POST = re.compile(r".*/(graphql|search|search-datasets|get-latest-versions)")
PASSED_BACK = ("Content-Type", "Content-Disposition", "Cache-Control")


def mlflow_address() -> str:
    """As a browser reaches it, without any password."""
    parts = urlsplit(os.environ.get("CONVOY_MLFLOW_URL") or outside_address() or PREFIX)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl().rstrip("/") + "/"


@viewers_too
@csrf_exempt
def relay(request: HttpRequest, rest: str = "") -> HttpResponse:
    if (server := own_server()) is None or not (PLAIN_PATH.fullmatch(request.path) and RECORDS.fullmatch(rest)):
        raise Http404("MLflow has no page here.")
    if request.method != "GET" and not (request.method == "POST" and READS_BY_POST.fullmatch(request.path)):
        return refusal(request, 403, "MLflow can only be read here. Change runs through Convoy.")
    try:
        if health.MLFLOW.state != "up":
            return refusal(request, 503, f"MLflow is {health.MLFLOW.state}.")
        headers = {"Content-Type": request.content_type or ""}
        answer = server.request(request.method, request.get_full_path(), content=request.body, headers=headers)
    except httpx.HTTPError:
        return refusal(request, 503, "MLflow is down. It does not answer.")
    response = HttpResponse(answer.content, status=answer.status_code)
    for name in PASSED_BACK:
        if name in answer.headers:
            response[name] = answer.headers[name]
    is_its_own_code = not rest or rest.startswith("static-files/")
    response["Content-Security-Policy"] = CONTENT_POLICY + (
        "; font-src 'self' data:" if is_its_own_code else "; sandbox"
    )
    return response


@require_safe
def of_run(request: HttpRequest, run_id: str) -> HttpResponse:
    run = find(run_id)
    health.MLFLOW.require()
    if page_of(run.id) is None and not run.is_active:  # an active run's record is its driver's to write
        sync_within(run_folder(run.id), seconds=10)
    if (page := page_of(run.id)) is None:
        raise Http404(f"MLflow has no record of {run.id} yet. Try again in a moment.")
    return redirect(mlflow_address() + page)
