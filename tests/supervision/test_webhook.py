import hashlib
import hmac
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from convoy_platform.environment import EMBEDDED
from convoy_platform.runs import notices, registry
from convoy_platform.runs.database import NOTICES, database
from convoy_platform.runs.records import new_run_id
from convoy_platform.runs.states import Status
from convoy_platform.runs.table import Row
from convoy_platform.supervision.webhook import deliver
from convoy_workers.run_folder import Outcome
from tests.command import refusal
from tests.services import free_port
from tests.supervision.by_hand import lose, row_of, submit, work


def post(message="It broke."):
    """Of a run whose folder cannot be read."""
    notices.post(Row(new_run_id("vgg-a"), "train", 0, Status.FAILED, 1, cluster=EMBEDDED), "failed", message)


def let_time_pass(seconds):
    database().change(NOTICES.update().values(due=NOTICES.c.due - seconds, created=NOTICES.c.created - seconds))


def test_a_finished_run_is_reported_once_with_its_result_and_a_signature(tiny_data, launches, receiver, monkeypatch):
    monkeypatch.setenv("CONVOY_WEBHOOK_SECRET", "sécret")
    monkeypatch.setenv("CONVOY_URL", "https://convoy.invalid/")
    shown = work(run := submit(tiny_data, {"name": "mine", "schedule.max_steps": 2}))
    for _ in range(2):
        deliver(EMBEDDED)
        let_time_pass(3600)
    ((headers, body),), (payload,) = receiver.requests, receiver.payloads
    assert headers["X-Convoy-Signature"] == f"sha256={hmac.new('sécret'.encode(), body, hashlib.sha256).hexdigest()}"
    assert headers["Content-Type"] == "application/json" and payload.pop("time") >= shown["created"]
    assert payload == {key: shown[key] for key in ("run", "kind", "name", "step", "top1_error", "top5_error")} | {
        "id": f"{run}/1/finished",
        "event": "finished",
        "status": "finished",
        "message": "",
        "url": f"https://convoy.invalid/runs/{run}/",
        "text": f"mine ({run}) has finished. Top-1 error {shown['top1_error']:.2f}%, top-5 {shown['top5_error']:.2f}%.",
    }


def test_failures_and_stalls_are_reported_as_they_were_and_stops_and_losses_are_not(tiny_data, launches, receiver):
    run = submit(tiny_data)
    lose(run)
    run.stop().resume(detach=True)
    registry.end_attempt(row_of(run), Outcome(status="failed", reason="A shard is missing."))
    notices.post(row_of(run.resume(detach=True)), "stalled", "No progress.")
    deliver(EMBEDDED)
    assert [(each["event"], each["status"], each["text"]) for each in receiver.payloads] == [
        ("failed", "failed", f"{run} has failed. A shard is missing."),
        ("stalled", "queued", f"{run} has stalled. No progress."),
    ]
    assert "X-Convoy-Signature" not in receiver.requests[0][0]


def test_a_notice_is_sent_again_until_it_is_taken_and_the_address_stays_out_of_the_log(receiver, monkeypatch, caplog):
    post()
    with monkeypatch.context() as patch:
        patch.setenv("CONVOY_WEBHOOK_URL", f"http://127.0.0.1:{free_port()}/hooks/t0ken")
        deliver(EMBEDDED)
    receiver.answers = [500, None, 404]
    for sent in (1, 2, 3, 4, 4):
        let_time_pass(600)
        deliver(EMBEDDED)
        assert len(receiver.requests) == sent
    assert len({payload["id"] for payload in receiver.payloads}) == 1 and not notices.pending(EMBEDDED)
    assert re.findall(r"failed: (\w+)", caplog.text) == ["ConnectError", "500", "RemoteProtocolError", "404"]
    assert "t0ken" not in caplog.text


def test_tries_are_spaced_out_and_end_after_a_day(receiver):
    post()
    receiver.answers = [503] * 20
    for _ in range(12):
        let_time_pass(600)
        deliver(EMBEDDED)
    deliver(EMBEDDED)
    assert len(receiver.requests) == 12 and notices.pending(EMBEDDED)
    let_time_pass(notices.GIVE_UP_SECONDS)
    deliver(EMBEDDED)
    assert len(receiver.requests) == 12 and not notices.pending(EMBEDDED)


def test_supervisors_that_race_send_each_notice_once(each_database, receiver):
    for number in range(5):
        post(str(number))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(deliver, [EMBEDDED] * 4))
    assert sorted(payload["message"] for payload in receiver.payloads) == list("01234")


MARKUP = st.sampled_from(["<!channel>", "@here", "[a](b)", '"}', "&lt;", "\r\nX: y", "\0", "\udc80", "é"])


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(MARKUP | st.text(max_size=3), min_size=1).map("".join))
def test_users_text_stays_text(receiver, message):
    post(message)
    deliver(EMBEDDED)
    payload = receiver.payloads[-1]
    assert payload["message"] == message.replace("\0", "").replace("\udc80", "?")
    assert not re.search(r"[<>]|@\w|\]\(", payload["text"])


@pytest.mark.parametrize("command", [["supervisor"], ["up", "--port", 0]])
def test_an_address_that_is_not_http_is_refused_at_the_start(monkeypatch, command):
    monkeypatch.setenv("CONVOY_WEBHOOK_URL", "hooks/t0ken")
    assert refusal(*command) == "CONVOY_WEBHOOK_URL should be an http:// or https:// address."
