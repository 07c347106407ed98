"""Posting notices to CONVOY_WEBHOOK_URL, at least once each."""

import hashlib
import hmac
import html
import json
import logging
import os
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from convoy_platform import environment
from convoy_platform.runs import notices, registry
from convoy_platform.runs.notices import Notice
from convoy_platform.runs.summary import summarize
from convoy_workers.errors import ConvoyError

SECONDS = 10
FACTS = ("kind", "name", "step", "top1_error", "top5_error")

_log = logging.getLogger(__name__)


def deliver(cluster: str) -> None:
    url = environment.webhook_url()
    for notice in notices.pending(cluster):
        if url is None or time.time() - notice.created > notices.GIVE_UP_SECONDS:
            notices.close(notice)
        elif (notice.due or 0) <= time.time() and notices.claim(notice):
            (notices.close if _post(url, notice) else notices.postpone)(notice)


def _post(url: str, notice: Notice) -> bool:
    import httpx

    body = json.dumps(_payload(notice)).encode()
    headers = {"Content-Type": "application/json"}
    if secret := os.environ.get("CONVOY_WEBHOOK_SECRET"):
        headers["X-Convoy-Signature"] = f"sha256={hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()}"
    try:
        with httpx.stream("POST", url, content=body, headers=headers, timeout=SECONDS) as answer:
            answer.raise_for_status()  # its body is left unread, and so cannot hold up later notices
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        # The error's own text has the address, which is a secret in most chat services.
        fault = error.response.status_code if isinstance(error, httpx.HTTPStatusError) else type(error).__name__
        _log.warning("The webhook did not take %s: %s", notice.id, fault)
        return False
    return True


def _payload(notice: Notice) -> dict[str, Any]:
    run: dict[str, Any] = {}
    with suppress(OSError, ConvoyError, ValueError):  # the storage may be the very trouble
        run = summarize(registry.current(notice.run))
    title = f"{run['name']} ({notice.run})" if run.get("name") else notice.run
    has_result = notice.event == "finished" and run.get("top1_error") is not None
    details = f"Top-1 error {run['top1_error']:.2f}%, top-5 {run['top5_error']:.2f}%." if has_result else notice.message
    site = os.environ.get("CONVOY_URL", "").rstrip("/")
    return {
        "id": notice.id,
        "event": notice.event,
        "run": notice.run,
        "message": notice.message,
        "time": datetime.fromtimestamp(notice.created, UTC).isoformat(timespec="seconds"),
        # An ending is posted just before the table has it, and may be delivered after a resume.
        "status": run.get("status") if notice.event == "stalled" else notice.event,
        **{key: run.get(key) for key in FACTS},
        "url": f"{site}/runs/{notice.run}/" if site else None,
        "text": _inert(f"{title} has {notice.event}. {details}".strip()),
    }


def _inert(text: str) -> str:
    """Chat services read <...>, [...](...) and @name as links and mentions."""
    return html.escape(text, quote=False).replace("@", "@\u200b").replace("](", "]\u200b(")
