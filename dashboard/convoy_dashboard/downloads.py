from django.http import FileResponse, Http404, HttpResponse
from django.utils.http import content_disposition_header

from convoy_dashboard.models import Run
from convoy_platform.runs.records import run_folder
from convoy_platform.tables import Table
from convoy_workers.training.checkpoints import list_checkpoints


def csv_response(table: Table, name: str) -> HttpResponse:
    # With the byte order mark, Excel reads the names as UTF-8.
    response = HttpResponse(f"{table.render('csv')}\n".encode("utf-8-sig"), "text/csv; charset=utf-8")
    response["Content-Disposition"] = content_disposition_header(True, f"{name}.csv") or ""
    return response


def weights_response(run: Run, step: int | None) -> FileResponse:
    found = [checkpoint for checkpoint in list_checkpoints(run_folder(run.id)) if step in (None, checkpoint.step)]
    if not found:
        raise Http404(f"{run.id} has no such checkpoint.")
    name = f"{run.id}-{found[-1].step}.safetensors"
    return FileResponse(
        found[-1].weights.open(), as_attachment=True, filename=name, content_type="application/octet-stream"
    )
