import pytest

from tests.command import wait_until
from tests.dashboard.conftest import on_one_database

PAGES = ("/", "/new/", "/leaderboards/", "/papers/", "/data/", "/cluster/", "/try/")


@on_one_database
@pytest.mark.parametrize(("service", "process"), [("MLflow", "uvicorn"), ("Ray", "dashboard/dashboard.py")])
def test_pages_answer_and_say_what_is_down(site, owner, data, trained, service, process):
    """The service is frozen, which is worse than dead: whoever asks it waits for ever."""
    wait_until(lambda: owner.json("/api/cluster")[service.lower()] == "up")
    frozen = site.children(process)
    assert frozen
    try:
        for each in frozen:
            each.suspend()
        wait_until(lambda: f"{service} is down" in owner.page("/"), seconds=30)
        for path in (*PAGES, f"/runs/{trained}/", f"/compare/?run={trained}"):
            assert f"{service} is down" in owner.page(path)
        assert owner.json(f"/runs/{trained}/charts")["charts"]["loss"]["traces"]
        if service == "Ray":
            before = owner.json("/api/runs")["count"]
            assert owner.api("POST", "/eval", {"models": [trained], "data": data}).status_code == 503
            assert owner.json("/api/runs")["count"] == before
        else:
            assert owner.get("/mlflow/").status_code == 503
    finally:
        for each in frozen:
            each.resume()
    wait_until(lambda: "is down" not in owner.page("/"), seconds=30)
    assert owner.json("/api/cluster")["nodes"][0]["cpus"] >= 1
