import shutil

import psycopg
import pytest

from tests.dashboard.site import QUICK, Visitor, running_site
from tests.helpers import write_images
from tests.services import program

HOSTILE_NAME = '=1+1 <img src=x onerror=alert(1)> & "q"'
HOSTILE_CLASS = "=<img src=x onerror=alert(2)>"
on_one_database = pytest.mark.parametrize(
    "site", ["sqlite", pytest.param("postgres", marks=pytest.mark.acceptance)], indirect=True, scope="package"
)
"""For slow tests. `make acceptance` runs them on the other."""


@pytest.fixture(scope="package", params=["sqlite", "postgres"])
def site(request, tmp_path_factory):
    variables = {}
    if request.param == "postgres":
        url = request.getfixturevalue("postgres_url")
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute("CREATE DATABASE dashboard")
        variables["DATABASE_URL"] = f"{url.rpartition('/')[0]}/dashboard"
    with running_site(tmp_path_factory.mktemp("site"), **variables) as site:
        yield site


@pytest.fixture(scope="package")
def owner(site):
    return Visitor(site.address, site.link)


@pytest.fixture(scope="package")
def data(site, owner):
    """Packed through the form."""
    write_images(site.root / "images", {"train": 101, "val": 23})
    for split in ("train", "val"):
        shutil.move(site.root / "images" / split / "class0", site.root / "images" / split / HOSTILE_CLASS)
    sent = owner.fill("/new/pack/", {"source": "images", "dest": str(site.root / "colours")})
    packed = owner.ended(sent.url.path.split("/")[2])
    assert packed["splits"] == {"train": 101, "val": 23}
    return packed["data"]


@pytest.fixture(scope="package")
def trained(owner, data):
    settings = QUICK | {"name": HOSTILE_NAME, "schedule.epochs": 6}
    run = owner.ended(owner.submit("train", recipe="vgg-a", data=data, settings=settings))
    assert run["status"] == "finished", run["reason"]
    return run["run"]


@pytest.fixture(scope="package")
def evaluated(site, data, trained):
    """From the command line."""
    return site.convoy("eval", trained, "--data", data, "--protocol", "paper")["run"]


@pytest.fixture(scope="package")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        # No name resolves, so neither a page nor Chromium itself can reach another host.
        flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=program("chromium"), args=flags)


@pytest.fixture
def tab(site, browser):
    """Fails the test on any script error, alert, or request to another host."""
    page, faults = browser.new_page(base_url=site.address, viewport={"width": 1360, "height": 900}), []
    page.set_default_timeout(120_000)
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    page.on("request", lambda sent: sent.url.startswith((site.address, "data:")) or faults.append(sent.url))
    page.goto(site.convoy("login")["url"])
    yield page
    page.close()
    assert not faults
