import csv
import html
import io
import json
import re
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from convoy_platform.papers.published import ILSVRC_CLASSES_SHA256, ILSVRC_IMAGES
from convoy_platform.recipes.layers import read_assignments
from convoy_platform.recipes.library import build_spec, shipped_recipe
from tests.command import wait_until
from tests.dashboard.conftest import HOSTILE_CLASS, HOSTILE_NAME, on_one_database
from tests.dashboard.site import QUICK, field
from tests.helpers import COLORS, encode, run_in
from tests.stored_runs import copy_of_run


def rows_of(response):
    return list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"))))


@pytest.fixture
def add_copy(site, owner, trained):
    """Adds runs as another machine would, by their folders alone."""
    folders = []

    def add(**changes):
        folders.append(folder := copy_of_run(Path(owner.json(f"/api/runs/{trained}")["folder"]), **changes))
        wait_until(lambda: owner.json("/api/runs", q=folder.name)["count"])
        return folder.name

    yield add
    for folder in folders:
        shutil.rmtree(folder)
    wait_until(lambda: not any(owner.json("/api/runs", q=folder.name)["count"] for folder in folders))


def test_runs_are_searched_sorted_and_exported_as_text(owner, trained, evaluated, add_copy):
    worst, best = add_copy(settings={"name": "Twin"}, wrong=(20, 9)), add_copy(settings={"name": "twin"}, wrong=(1, 0))
    assert [run["run"] for run in owner.json("/api/runs", q="TWIN vgg", sort="top1_error")["runs"]] == [best, worst]
    assert evaluated in owner.page("/", kind="eval", q=trained) and "No run matches" in owner.page("/", q="%")
    assert trained in owner.page("/", page="x", sort="password", status="\0", q="\0")
    assert {row["id"]: row["name"] for row in rows_of(owner.get("/runs.csv"))}[trained] == f"'{HOSTILE_NAME}"
    assert f"'{HOSTILE_CLASS}" in [row["name"] for row in rows_of(owner.get(f"/runs/{evaluated}/download/classes"))]


def test_a_run_is_shown_and_downloaded_as_the_command_line_has_it(site, owner, trained):
    shown = site.convoy("show", trained)
    assert owner.json(f"/api/runs/{trained}") == shown
    assert owner.get(f"/runs/{trained}/download/weights").content == Path(shown["weights"]).read_bytes()
    assert owner.get(f"/runs/{trained}/download/weights?step=5").status_code == 404
    assert owner.json(f"/runs/{trained}/download/spec") == shown["spec"]
    last = rows_of(owner.get(f"/runs/{trained}/download/metrics"))[-1]
    assert (last["step"], float(last["top1_error"])) == ("78", pytest.approx(shown["top1_error"]))
    assert owner.json(f"/runs/{trained}/charts")["charts"]["top1_error"]["traces"][1]["x"] == [1, 2, 3, 4, 5, 6]
    assert owner.json("/api/compare", run=trained) == {"rows": site.convoy("compare", trained)["rows"]}


def test_a_failed_run_says_why(owner, add_copy):
    failed = add_copy(outcome={"status": "failed", "reason": "Cannot read the shard <b>7</b>."})
    assert "Cannot read the shard &lt;b&gt;7" in owner.page(f"/runs/{failed}/")
    assert failed not in owner.page("/leaderboards/")


def test_a_lost_run_that_no_supervisor_knows_can_be_resumed_and_shows_its_alerts(site, owner, add_copy):
    lost = add_copy(outcome={"status": "lost", "reason": "Worker 0 died."})
    run_in(owner.json(f"/api/runs/{lost}")["folder"]).attempt(1).alert("The loss was <b>flat</b>.")
    page = wait_until(
        lambda: '"notice bad">The loss was &lt;b&gt;flat' in (page := owner.page(f"/runs/{lost}/")) and page
    )
    assert "no supervisor looks after it.</strong> Worker 0 died." in page and f"queued-{lost}" not in owner.page("/")
    assert 'data-opens="resuming"' in page and 'id="resuming"' in page and 'id="stop"' not in page
    assert "A resume cannot change seed" in owner.fill(f"/runs/{lost}/resume", {"seed": "5"}).text


def test_a_clones_command_gives_the_same_spec(owner, trained):
    page = owner.page("/new/train/", clone=trained)
    assert field(page, "name") == HOSTILE_NAME
    words = shlex.split(html.unescape(re.search(r'class="command"[^>]*>([^<]*)', page)[1]).replace("\\\n", ""))
    options = list(zip(words[3::2], words[4::2], strict=True))
    layer = read_assignments(value for option, value in options if option == "--set") | {
        "data": dict(options)["--data"]
    }
    spec = owner.json(f"/api/runs/{trained}")["spec"]
    assert build_spec(words[2], [layer | {"model.classes": 7}]).model_dump(mode="json") == spec


@pytest.mark.parametrize(
    ("kind", "typed", "key", "cause"),
    [
        ("train", {"augment.scale": "100"}, "augment.scale", "below model.crop"),
        ("train", {"workers": "9", "optim.batch_size": "8"}, "workers", "cannot share"),
        ("train", {"init.keep_fresh": "fc9"}, "init.keep_fresh", "names fc9"),
        ("train", {"init.warm_start": "/etc/passwd"}, "init.warm_start", "outside the data roots"),
        ("train", {"init.warm_start": "gone-12345678"}, "init.warm_start", "no run"),
        ("train", {"model.name": "lenet"}, "model.name", "no model"),
        ("eval", {"models": "a", "scales": "big"}, "scales", "valid integer"),
        ("pack", {"source": "images"}, "dest", "is required"),
    ],
)
def test_an_error_stands_beside_its_field(owner, data, kind, typed, key, cause):
    answer = owner.fill(f"/new/{kind}/", {"data": data} | typed)
    assert answer.status_code == 400
    assert cause in re.search(rf'id="about-{key}">\s*<small class="error">(.*)', answer.text)[1]
    assert all(field(answer.text, name) == value for name, value in typed.items())


def test_the_preview_shows_faults_and_only_real_departures(owner, data):
    def preview(typed):
        return owner.fill("/new/train/preview", {"data": data} | typed).text

    assert "needs at least 32" in preview({"model.crop": "8"}) and "outside the data roots" in preview({"data": "/"})
    assert "optim.lr" not in preview({"optim.lr": "1e-2"}) and "optim.lr" in preview({"optim.lr": "2e-2"})


def test_requests_at_once_with_one_key_make_one_job(owner, data, trained):
    body, token = {"models": [trained], "data": data, "protocol": "ten-crop"}, owner.csrf()
    headers = {"X-CSRFToken": token, "Idempotency-Key": "once"}
    with ThreadPoolExecutor(4) as pool:
        (run_id,) = set(pool.map(lambda _: owner.post("/api/eval", json=body, headers=headers).json()["run"], range(4)))
    assert owner.ended(run_id)["protocol"]["crops"] == 10


@on_one_database
def test_the_queue_says_why_a_job_waits_can_be_reordered_and_takes_a_lost_run_back(site, owner, data, trained):
    holder = owner.submit("train", recipe="vgg-a", data=data, settings=QUICK | {"schedule.epochs": 10**5})
    first, second = (owner.submit("eval", models=[trained], data=data) for _ in range(2))
    wait_until(lambda: f"Waiting behind {first}" in owner.page("/"))
    assert "<small>by owner</small>" in owner.page("/")
    owner.fill(f"/runs/{second}/front")
    wait_until(lambda: f"Waiting behind {second}" in (page := owner.page("/")) and f"in use by {holder}" in page)
    (driver,) = site.children(f"driver {second} 1")
    driver.kill()
    page = wait_until(lambda: "The one before was lost: Its" in (page := owner.page(f"/runs/{second}/")) and page)
    assert "<strong>Resubmitted as attempt 2." in page and 'id="stop"' in page
    assert re.findall(r'id="queued-([\w-]+)', owner.page("/"))[-2:] == [second, first]
    for run_id in (first, second, holder):
        owner.api("POST", f"/runs/{run_id}/stop")
        assert owner.ended(run_id)["status"] == "stopped"
        assert owner.api("DELETE", f"/runs/{run_id}").json()["deleted"]


def test_runs_are_compared_with_their_spread_over_seeds(owner, add_copy):
    runs = [add_copy(settings={"seed": seed}, wrong=(wrong, 0)) for seed, wrong in ((1, 2), (2, 4), (3, 6))]
    other = add_copy(settings={"optim.lr": 0.5})
    page = owner.page("/compare/", run=[*runs, other])
    assert f"{400 / 23:.2f} ± {200 / 23:.2f}%" in page
    assert re.findall(r"<th scope=\"row\"><code>([\w.]+)", page) == ["seed", "optim.lr"]
    traces = owner.json("/compare/charts", run=[*runs, other], seeds=1, axis="step")["charts"]["top1_error"]["traces"]
    assert [(trace["x"][-1], "spread" in trace) for trace in traces] == [(78, True), (78, False)]


def test_seeds_are_pooled_only_where_their_warm_starts_are_alike(owner, add_copy):
    def started_from(seed, name):
        source = {"run": f"{name}-0000000{seed}", "step": 1, "model": {"name": name}, "train_scale": [256, 256]}
        return add_copy(settings={"seed": seed, "init.warm_start": f"{source['run']}@1"}, inputs=[source])

    runs = [started_from(1, "vgg-a"), started_from(2, "vgg-a"), started_from(3, "vgg-b")]
    traces = owner.json("/compare/charts", run=runs, seeds=1)["charts"]["top1_error"]["traces"]
    assert ["spread" in trace for trace in traces] == [True, False]


def test_only_comparable_runs_rank_among_the_papers_rows(owner, add_copy):
    paper = shipped_recipe("googlenet").spec.model_dump(mode="json", exclude={"data", "name"})
    imagenet = {"classes": 1000, "classes_sha256": ILSVRC_CLASSES_SHA256, "splits": ILSVRC_IMAGES}
    like = add_copy(settings=paper, data=imagenet, images=50_000, wrong=(15_000, 5_000))
    unlike = add_copy(
        settings=paper | {"model": {"name": "googlenet", "width": 2}}, data=imagenet, images=50_000, wrong=(9, 9)
    )
    board = owner.json("/api/leaderboards/ilsvrc2012", method="center")
    ranked = [(entry["rank"], entry["run_id"], entry["top5_error"]) for entry in board["ranked"]]
    assert ranked == [(1, None, 8.09), (2, like, 10), (3, None, 10.07)]
    assert [entry["run_id"] for entry in board["not_comparable"]] == [unlike]
    assert "Its width is 2" in owner.page("/leaderboards/", board="ilsvrc2012")
    brief = paper | {"schedule": paper["schedule"] | {"epochs": 1}}
    add_copy(settings=brief, data=imagenet, images=50_000, wrong=(40_000, 30_000))
    assert "\N{MINUS SIGN}0.07" in owner.page("/papers/googlenet/", preset="")
    fast = shipped_recipe("googlenet-fast").spec.model_dump(mode="json", exclude={"data", "name"})
    modern = add_copy(settings=fast, data=imagenet, images=50_000, wrong=(9, 9))
    assert modern in owner.page("/leaderboards/", board="ilsvrc2012")
    assert modern not in owner.page("/papers/googlenet/", preset="")
    boards = owner.json("/api/leaderboards")["boards"]
    assert len([board for board in boards if "-" not in board]) == 2 and "caltech101-mean_class_recall" in boards
    assert rows_of(owner.get("/leaderboards/?board=ilsvrc2012&format=csv"))[-1]["rank"] == ""


@pytest.mark.acceptance
def test_an_empty_cells_button_submits_what_fills_it(owner, data):
    address = f"/papers/zfnet/?data={owner.json('/api/datasets')['datasets'][0]['id']}&preset=small"

    def press(label):
        page = owner.page(address)
        row = re.search(rf'name="row" value="(\d+)">{label}<', page)[1]
        sent = owner.fill(address, {"row": row, "request_key": field(page, "request_key")})
        assert "Waiting for" in sent.text
        return owner.ended(re.search(r"Submitted ([\w-]+)\.", sent.text)[1])

    run = press("Train alexnet-no3467")
    scored = press("Evaluate")
    assert (run["spec"]["preset"], scored["protocol"]["label"]) == ("small", "ten-crop at Q=73")
    assert field(owner.page("/new/eval/", clone=scored["run"]), "scales") == "73"
    assert f'{scored["run"]}/">{scored["top1_error"]:.2f}<' in owner.page(address)


def test_an_evaluation_and_a_data_set_show_their_pictures(owner, evaluated):
    dataset = owner.json("/api/datasets")["datasets"][0]
    assert (dataset["name"], dataset["splits"]) == ("colours", {"train": 101, "val": 23})
    page = owner.page(f"/data/{dataset['id']}/", recipe="googlenet", preset="small")
    sample = html.unescape(re.search(r'<img loading="lazy" src="([^"]+)"', page)[1])
    assert Image.open(io.BytesIO(owner.get(sample).content)).size == (64, 64)
    chart = json.loads(re.search(r'application/json">(.*?)</script>', page)[1])["charts"]["balance"]
    assert [sum(trace["y"]) for trace in chart["traces"]] == [101, 23]
    assert owner.get(f"/runs/{evaluated}/images/22").headers["content-type"] == "image/jpeg"
    assert owner.get(f"/runs/{evaluated}/images/23").status_code == 404
    assert len(owner.json(f"/api/runs/{evaluated}/report")["classes"]) == 7


def test_an_upload_gets_the_command_lines_top_five(site, owner, trained, tmp_path):
    (tmp_path / "green.png").write_bytes(image := encode(np.full((60, 80, 3), COLORS[1], np.uint8), "PNG"))
    (expected,) = site.convoy("predict", trained, tmp_path / "green.png")["predictions"]
    top = owner.post(
        "/api/predict", data={"model": trained}, files={"image": image}, headers={"X-CSRFToken": owner.csrf()}
    ).json()["top"]
    assert [guess["label"] for guess in top] == [guess["label"] for guess in expected["top"]]
    assert f"{100 * top[0]['probability']:.1f}%" in owner.fill("/try/", {"model": trained}, files={"image": image}).text
