import os
import shutil
import socket
import subprocess
import sys
from contextlib import suppress

import httpx
import psutil
import pytest

from tests.cluster.test_privacy import is_loopback, listening_addresses
from tests.command import refusal, wait_until
from tests.dashboard.site import QUICK, Visitor, running_site

ALL_UP = dict.fromkeys(("ray", "mlflow", "supervisor"), "up")


def django(*arguments, **variables):
    command = [sys.executable, "-m", "convoy_dashboard", *arguments]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def have_ended(processes):
    return not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in processes)


def states(owner):
    with suppress(httpx.TransportError):
        return {name: state for name, state in owner.json("/api/cluster").items() if name != "nodes"}
    return None


def kill_all(processes):
    assert processes
    for process in processes:
        process.kill()
    wait_until(lambda: have_ended(processes))


def service(site, word):
    """Without the process that ties it to `convoy up`."""
    return [each for each in site.children(word) if each.ppid() != site.process.pid]


def test_it_pauses_and_resumes_its_runs_restarts_its_services_and_leaves_nothing_behind(tmp_path, tiny_data):
    with running_site(tmp_path) as site:
        owner = Visitor(site.address, site.link)
        assert "Pack a data set" in owner.page("/") and "no data set yet" in owner.page("/new/")
        assert all(owner.page(path) for path in ("/compare/", "/leaderboards/", "/papers/", "/data/", "/try/"))
        assert "up already" in refusal("up", "--port", 0, env=site.environment)
        data = str(shutil.copytree(tiny_data, site.root / "tiny"))
        run_id = owner.submit("train", recipe="vgg-a", data=data, settings=QUICK | {"schedule.epochs": 10**5})
        wait_until(lambda: owner.json(f"/api/runs/{run_id}")["progress"])
        assert all(map(is_loopback, listening := [*listening_addresses(site.environment["CONVOY_HOME"])])) and listening
        started = site.process.children(recursive=True)
    wait_until(lambda: have_ended(started), seconds=10)
    run = site.convoy("show", run_id)
    assert run["status"] == "stopped" and run["reason"] == f"Until `convoy up` is started again, at step {run['step']}."

    # The index is disposable, and SIGKILL leaves nothing behind either.
    for file in (tmp_path / "home").glob("dashboard.db*"):
        file.unlink()
    with running_site(tmp_path, CONVOY_DATA_ROOTS=str(tmp_path)) as site:
        owner = Visitor(site.address, site.link)
        secret_as_classes = {"source": data, "dest": "copy", "classes": "home/secret-key"}
        assert "holds secrets" in owner.api("POST", "/pack", secret_as_classes).json()["error"]
        wait_until(lambda: run_id in owner.page("/"))
        wait_until(lambda: owner.json(f"/api/runs/{run_id}")["attempt"] == 2)
        owner.api("POST", f"/runs/{run_id}/stop")
        assert owner.ended(run_id)["status"] == "stopped"

        wait_until(lambda: states(owner) == ALL_UP)
        site.process.suspend()  # or the supervisor would be back before the page could miss it
        try:
            kill_all(service(site, "supervisor"))
            wait_until(lambda: "Supervisor is down" in owner.page("/cluster/"))
            kill_all(service(site, "mlflow server") + service(site, "convoy_dashboard"))
        finally:
            site.process.resume()
        wait_until(lambda: states(owner) == ALL_UP)
        assert owner.get("/mlflow/").status_code == 200
        started = site.process.children(recursive=True)
        site.process.kill()
    wait_until(lambda: have_ended(started), seconds=60)


@pytest.mark.acceptance
def test_a_run_outlives_the_embedded_ray(tmp_path, tiny_data):
    with running_site(tmp_path) as site:
        owner, data = Visitor(site.address, site.link), str(shutil.copytree(tiny_data, site.root / "tiny"))
        run_id = owner.submit("train", recipe="vgg-a", data=data, settings=QUICK | {"schedule.epochs": 10**5})
        wait_until(lambda: site.convoy("show", run_id)["step"])
        kill_all([each for each in site.children("gcs_server") if each.name() == "gcs_server"])
        wait_until(lambda: (run := site.convoy("show", run_id))["attempt"] > 1 and run["progress"], seconds=400)
        wait_until(lambda: states(owner) == ALL_UP)
        assert owner.ended(owner.submit("pack", source=data, dest=str(site.root / "again")))["status"] == "finished"
    assert site.convoy("show", run_id)["reason"].startswith("Until `convoy up` is started again")


def test_production_settings_pass_djangos_checks_and_the_migrations_are_whole():
    checked = django("check", "--deploy", "--fail-level", "WARNING", CONVOY_URL="https://convoy.invalid")
    assert checked.returncode == 0, checked.stderr
    assert django("makemigrations", "--check", "--dry-run").returncode == 0


def test_each_home_has_a_private_secret_of_its_own(home, tmp_path):
    for folder in (home, tmp_path):
        django("check", CONVOY_HOME=str(folder))
    assert (home / "secret-key").read_text() != (tmp_path / "secret-key").read_text()
    assert (home / "secret-key").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("options", "variables", "cause"),
    [
        (["--host", "0.0.0.0"], {}, "set CONVOY_URL"),
        ([], {"CONVOY_SECRET_KEY": "secret"}, "50 or more"),
        ([], {"CONVOY_URL": "convoy.invalid"}, "a scheme and a host"),
        ([], {}, "another --port"),
    ],
)
def test_a_dashboard_that_cannot_be_served_safely_says_why(options, variables, cause):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert cause in django("serve", "--port", str(taken.getsockname()[1]), *options, **variables).stderr
