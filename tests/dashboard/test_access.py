import io
import re
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from tests.dashboard.site import QUICK, Visitor, text_of
from tests.helpers import encode, smooth_image

URLS = (Path(__file__).parents[2] / "dashboard/convoy_dashboard/urls.py").read_text()


def endpoints(owner):
    """Every address that there is, with made-up parts."""
    pages = [f"/{re.sub('<[^>]*>', '1', route)}" for route in re.findall(r' path\("([^"]*)"', URLS)]
    pages = [page for page in pages if not page.startswith(("/login/", "/api/"))] + ["/runs/a/stop", "/api/docs"]
    operations = owner.json("/api/openapi.json")["paths"].items()
    of_api = [(method.upper(), re.sub("{[^}]*}", "1", path)) for path, methods in operations for method in methods]
    return [(method, page) for page in (*pages, "/api/openapi.json") for method in ("GET", "POST")] + of_api


def test_nothing_is_served_without_a_login(site, owner):
    stranger = Visitor(site.address)
    token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', stranger.page("/login/"))[1]
    found = endpoints(owner)
    assert len(found) > 70
    for method, path in found:
        answer = stranger.request(method, path, headers={"X-CSRFToken": token}, follow_redirects=False)
        assert answer.status_code == 401 or answer.headers["location"].startswith("/login/?next="), (method, path)


def test_a_viewer_sees_everything_and_changes_nothing(site, owner, trained):
    viewer = site.visitor("vera", "viewer")
    assert "Delete" not in viewer.page(f"/runs/{trained}/")
    own_business = ("/logout/", "/account/", "/new/1/preview", "/mlflow/")
    for method, path in endpoints(owner):
        if method != "GET" and not path.startswith(own_business):
            answer = viewer.request(method, path, headers={"X-CSRFToken": viewer.csrf()})
            assert answer.status_code == 403 and "submitter role" in answer.text, (method, path)
    assert site.visitor("sam", "submitter").get("/people/").status_code == 403


def test_a_form_from_another_site_is_refused(owner, trained):
    assert owner.post(f"/runs/{trained}/delete").status_code == 403
    assert owner.delete(f"/api/runs/{trained}").status_code == 403
    assert owner.fill(f"/runs/{trained}/delete", headers={"Origin": "http://127.0.0.1:1"}).status_code == 403
    assert owner.get("/", headers={"Host": "rebound.invalid"}).status_code == 400
    assert owner.json(f"/api/runs/{trained}")["status"] == "finished"


def test_a_link_works_once_and_leads_to_a_password(site, owner):
    link = text_of(owner.fill("/people/", {"action": "add", "name": "ada", "role": "submitter"}).text, "secret")
    late = Visitor(site.address)
    assert "logs you in as" in late.page(link) and late.get("/").url.path == "/login/"
    ada = Visitor(site.address, link)
    assert "has been used" in late.page(link)
    password = "correct horse 42"
    assert (
        "is set"
        in ada.fill("/account/", {"action": "password", "new_password1": password, "new_password2": password}).text
    )

    def log_in(name, password):
        token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', late.page("/login/"))[1]
        return late.post("/login/", data={"username": name, "password": password, "csrfmiddlewaretoken": token})

    assert log_in("owner", "owner").url.path == "/login/"
    assert log_in("ada", password).url.path == "/"
    owner.fill("/people/", {"action": "remove", "name": "ada"})
    assert ada.get("/").url.path == "/login/"


def test_a_token_has_its_users_role_until_it_is_revoked(site, trained):
    viewer, script = site.visitor("tom", "viewer"), Visitor(site.address)
    page = viewer.fill("/account/", {"action": "token", "label": "script"}).text
    script.headers["Authorization"] = f"Bearer {text_of(page, 'secret')}"
    assert script.json(f"/api/runs/{trained}")["step"] == 78
    assert script.post(f"/api/runs/{trained}/stop").status_code == 403
    site.convoy("login", "tom", "--role", "submitter")
    assert script.post(f"/api/runs/{trained}/stop").status_code == 200
    assert script.get("/account/").url.path == "/login/"
    viewer.fill("/account/", {"action": "revoke", "digest": re.search(r'name="digest" value="(\w+)"', page)[1]})
    assert script.get("/api/runs").status_code == 401


def test_mlflow_can_only_be_read(owner, trained):
    api = "/mlflow/api/2.0/mlflow"
    assert owner.post(f"{api}/experiments/search", json={"max_results": 9}).json()["experiments"]
    assert owner.post(f"{api}/experiments/delete", json={"experiment_id": "1"}).status_code == 403
    assert owner.get("/mlflow/ajax-api/3.0/mlflow/assistant/config").status_code == 404


def test_paths_are_confined_to_the_data_roots(site, owner, data, trained, tiny_data, tmp_path):
    (site.root / "way out").symlink_to(tiny_data)
    search = "from convoy_dashboard.index.datasets import refresh_all; refresh_all()"  # as it does every 15 s
    subprocess.run(
        [sys.executable, "-m", "convoy_dashboard", "shell", "-c", search],
        env=site.environment | {"CONVOY_DATA_ROOTS": str(site.root)},
        check=True,
    )
    weights = owner.json(f"/api/runs/{trained}")["weights"]
    outside = [tiny_data, f"{site.root}/../home", "way out", "../..", f"file://{tiny_data}", "~", "s3://other/bucket"]
    attempts = [("train", {"recipe": "vgg-a", "data": place}) for place in outside] + [
        ("train", {"recipe": "vgg-a", "data": data, "settings": {"init.warm_start": weights}}),
        ("eval", {"models": [weights], "data": data}),
        ("eval", {"models": [trained], "data": data, "blacklist": __file__}),
        ("pack", {"source": tiny_data, "dest": "copy"}),
        ("pack", {"source": "images", "dest": str(tmp_path)}),
        ("pack", {"source": "images", "dest": "copy", "labels": __file__}),
        (f"runs/{trained}/resume", {"settings": {"data": tiny_data, "schedule.epochs": 9}}),
    ]
    for path, body in attempts:
        assert "outside the data roots" in owner.api("POST", f"/{path}", body).json()["error"], body
    (site.root / "way out").unlink()


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"recipe": __file__}, "recipe: choose from"),
        ({"recipe": "vgg-a", "settings": {"model.name": "os:system"}}, "no model"),
        ({"recipe": "vgg-a", "settings": {"extends": __file__}}, "no setting 'extends'"),
        ({"recipe": "vgg-a", "settings": QUICK | {"init.warm_start": "a\0b"}}, "not a usable path"),
        ({"recipe": "vgg-a", "workers": "many"}, "workers: "),
    ],
)
def test_a_job_names_no_code_or_spec_file(owner, data, body, cause):
    answer = owner.api("POST", "/train", {"data": data} | body)
    assert answer.status_code == 400 and cause in answer.json()["error"]


def blank_png(side):
    Image.new("1", (side, side)).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: bytes(20_000_001), "over 20 MB"),
        (lambda: blank_png(7100), "over 50 million pixels"),
        (lambda: b"<svg onload=alert(1)>", "not an image"),
        (lambda: encode(smooth_image(200, 200))[:2000], "Cannot classify"),
    ],
)
def test_uploads_have_limits(owner, trained, content, cause):
    answer = owner.fill("/try/", {"model": trained}, files={"image": ("a.jpg", content())})
    assert answer.status_code == 400 and cause in answer.text
