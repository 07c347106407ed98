import os

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from convoy_dashboard import health
from convoy_dashboard.models import Run
from convoy_dashboard.search import queue
from convoy_dashboard.views.mlflow import mlflow_address
from convoy_platform import environment
from convoy_platform.cluster.launch import jobs_address
from convoy_platform.cluster.ray_http import token_file


@require_safe
def page(request: HttpRequest) -> HttpResponse:
    nodes = health.RAY.answer or []
    context = {
        "ray": health.RAY,
        "mlflow": health.MLFLOW,
        "supervisor": health.SUPERVISOR,
        "nodes": nodes,
        "totals": {
            key: sum(getattr(node, key) or 0 for node in nodes) for key in ("cpus", "free_cpus", "gpus", "free_gpus")
        },
        "running": Run.objects.filter(status="running").order_by("created"),
        "queue": queue(),
        "ray_address": os.environ.get("CONVOY_RAY_URL") or jobs_address(),
        "token_file": token_file() if environment.cluster_name() == environment.EMBEDDED else None,
        "mlflow_address": mlflow_address(),
    }
    return render(request, "cluster.html", context)
