"""MLflow's server behind a token: `mlflow server --app-name convoy`. Clients send MLFLOW_TRACKING_TOKEN."""

import hmac
import os
from typing import Any

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from convoy_platform.services.mlflow_server import PREFIX
from convoy_workers.errors import ConvoyError

OPEN_PATHS = ("/health", f"{PREFIX}/health")


def guarded_app() -> ASGIApp:
    from mlflow.server.fastapi_app import app

    if not (token := os.environ.get("MLFLOW_TRACKING_TOKEN")):
        raise ConvoyError("Set MLFLOW_TRACKING_TOKEN to the token that clients must send.")

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        answer: Any = app
        if scope["type"] != "lifespan" and scope["path"] not in OPEN_PATHS:
            given = Headers(scope=scope).get("Authorization", "")
            if not hmac.compare_digest(given.encode(), f"Bearer {token}".encode()):
                answer = PlainTextResponse("Send the token in MLFLOW_TRACKING_TOKEN.", 401)
        await answer(scope, receive, send)

    return guard
