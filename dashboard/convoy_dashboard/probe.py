"""The address that a load balancer or Kubernetes asks. It needs no login, and answers under any host name."""

from collections.abc import Callable

from django.http import HttpRequest, HttpResponse
from django.http.response import HttpResponseBase

Handler = Callable[[HttpRequest], HttpResponseBase]


def answer_probes(get_response: Handler) -> Handler:
    """It says only that this process serves. A restart would not mend the database or Ray."""
    return lambda request: HttpResponse("ok", "text/plain") if request.path == "/healthz" else get_response(request)
