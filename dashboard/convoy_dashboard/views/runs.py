from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from convoy_dashboard.downloads import csv_response
from convoy_dashboard.index.runs import SWEEPER
from convoy_dashboard.models import DataSet, Run
from convoy_dashboard.search import RunSearch, queue
from convoy_platform.tables import Figure, Table

PAGE_SIZE = 50
COLUMNS = {
    "name": "Run",
    "status": "State",
    "model": "Model",
    "": "Data",
    "step": "Step",
    "top1_error": "Top-1 error",
    "top5_error": "Top-5 error",
    "created": "Submitted",
}
EXPORTED = (
    "id",
    "name",
    "kind",
    "status",
    "model",
    "preset",
    "data",
    "step",
    "protocol",
    "top1_error",
    "top5_error",
    "created",
)


@require_safe
def page(request: HttpRequest) -> HttpResponse:
    search = RunSearch(request.GET)
    context = {
        "search": search,
        "columns": COLUMNS,
        "page": Paginator(search.runs(), PAGE_SIZE).get_page(request.GET.get("page")),
        "queue": queue()[:PAGE_SIZE],
        "is_indexing": SWEEPER.is_behind,
        "has_runs": Run.objects.exists(),
        "has_data": DataSet.objects.exists(),
    }
    return render(request, "runs.html", context)


@require_safe
def export(request: HttpRequest) -> HttpResponse:
    rows = [
        [cell if cell is None or isinstance(cell, str) else Figure(str(cell)) for cell in row]
        for row in RunSearch(request.GET).runs().values_list(*EXPORTED)
    ]
    return csv_response(Table(EXPORTED, rows), "runs")
