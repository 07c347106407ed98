"""A real `convoy up`, and people who use it."""

import html
import json
import os
import re
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil

from convoy_platform.runs.states import UNSETTLED
from tests.command import convoy, start, wait_until
from tests.helpers import LEARNS, TINY

QUICK = TINY | LEARNS


class Visitor(httpx.Client):
    def __init__(self, address, link=None):
        super().__init__(base_url=address, follow_redirects=True, trust_env=False, timeout=90)
        if link and (landed := self.get(link)).url.path != "/":
            self.post(link, data={"csrfmiddlewaretoken": field(landed.text, "csrfmiddlewaretoken")}).raise_for_status()

    def page(self, path, **query):
        return self.get(path, params=query or None).raise_for_status().text

    def json(self, path, **query):
        return self.get(path, params=query or None).raise_for_status().json()

    def csrf(self):
        return field(self.page("/account/"), "csrfmiddlewaretoken")

    def fill(self, path, form=(), **options):
        return self.post(path, data={"csrfmiddlewaretoken": self.csrf(), **dict(form)}, **options)

    def api(self, method, path, body=None, **headers):
        return self.request(method, f"/api{path}", json=body, headers={"X-CSRFToken": self.csrf(), **headers})

    def submit(self, kind, **body):
        response = self.api("POST", f"/{kind}", body)
        assert response.status_code == 200, response.text
        return response.json()["run"]

    def ended(self, run_id):
        def shown():
            run = self.json(f"/api/runs/{run_id}")
            return run if run["status"] not in UNSETTLED else None

        return wait_until(shown)


@dataclass
class Site:
    address: str
    link: str
    process: psutil.Process
    root: Path
    environment: dict

    def convoy(self, *arguments):
        return convoy(*arguments, env=self.environment)

    def visitor(self, name=None, role=None):
        return Visitor(self.address, self.convoy("login", *([name, "--role", role] if name else []))["url"])

    def children(self, word):
        found = []
        for child in self.process.children(recursive=True):
            try:
                found += [child] if word in " ".join(child.cmdline()) else []
            except psutil.Error:
                continue
        return found


@contextmanager
def running_site(folder, **variables):
    (root := folder / "data root").mkdir(exist_ok=True)
    environment = os.environ | {"CONVOY_HOME": str(folder / "home"), "CUDA_VISIBLE_DEVICES": ""} | variables
    with start("up", "--port", 0, "--data-root", root, env=environment) as up:
        try:
            ready = json.loads(up.stdout.readline())
            yield Site(ready["address"], ready["url"], psutil.Process(up.pid), root, environment)
        finally:
            up.terminate()
    assert "Traceback" not in (folder / "home/service-logs/dashboard.log").read_text()


def field(page, name):
    return html.unescape(re.search(rf'name="{re.escape(name)}" value="([^"]*)"', page)[1])


def text_of(page, element_id):
    return html.unescape(re.search(rf'id="{element_id}"[^>]*>([^<]*)', page)[1])
