from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render

TITLES = {400: "That cannot be done", 403: "Not allowed", 404: "Not found", 500: "Something broke", 503: "It is down"}


def refusal(request: HttpRequest, status: int, message: str) -> HttpResponse:
    if request.path.startswith(("/api/", "/mlflow/api/", "/mlflow/ajax-api/")):
        return JsonResponse({"error": message}, status=status)
    return render(request, "refusal.html", {"title": TITLES.get(status, "Refused"), "message": message}, status=status)


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    said = exception.args[0] if exception.args else None
    return refusal(request, 404, said if isinstance(said, str) else "There is no page at this address.")


def server_error(request: HttpRequest) -> HttpResponse:
    message = "The dashboard failed. Runs are not affected. Its log is in service-logs under CONVOY_HOME."
    # Without the request, whose session may be the thing that failed.
    if request.path.startswith("/api/"):
        return refusal(request, 500, message)
    return render(None, "refusal.html", {"title": TITLES[500], "message": message}, status=500)


def stale_form(request: HttpRequest, reason: str = "") -> HttpResponse:
    return refusal(request, 403, "The form is out of date, or came from another site. Go back, reload and try again.")
