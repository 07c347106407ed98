import pytest
from playwright.sync_api import expect

from tests.dashboard.conftest import on_one_database
from tests.dashboard.site import QUICK

SETTINGS = " ".join(f"{key}={value}" for key, value in QUICK.items() if key != "augment.scale")
LONG = 300_000


def start_and_stop(tab, owner):
    tab.get_by_role("link", name="Studies").click()
    tab.get_by_role("link", name="vgg-filters").last.click()
    tab.get_by_label("settings", exact=True).fill(SETTINGS)
    expect(tab.locator("#summary .command")).to_contain_text("--set model.crop=32", timeout=LONG)
    expect(tab.locator("#summary")).to_contain_text("2 nets, 2 evaluations")
    tab.get_by_role("button", name="Submit").click()
    expect(tab.locator(".node")).to_have_count(4, timeout=LONG)
    expect(tab.locator(".node:is(.queued, .running)").first).to_be_visible(timeout=LONG)
    tab.get_by_role("button", name="Stop").click()
    expect(tab.locator("h1 .state")).to_have_text("stopped", timeout=LONG)
    return owner.json(f"/api/runs/{tab.url.split('/')[-2]}")


@on_one_database
def test_a_study_is_started_drawn_and_stopped_with_its_runs(tab, owner, data):
    study = start_and_stop(tab, owner)
    net = owner.json(f"/api/runs/{study['steps'][0]['run']}")
    assert net["parent"] == study["run"] and owner.ended(net["run"])["status"] == "stopped"
    expect(tab.locator(".claims .state")).to_have_text("untested")
    assert "3x3 pairs,stopped" in owner.page(f"/runs/{study['run']}/report.csv")
    assert owner.get(f"/runs/{study['run']}/report.png").content.startswith(b"\x89PNG")
    assert "model.crop=32" in owner.page("/new/study/", clone=study["run"]) and study["run"] in owner.page("/studies/")
    for run in (study, net):
        owner.api("DELETE", f"/runs/{run['run']}").raise_for_status()


@pytest.mark.acceptance
@on_one_database
def test_a_resumed_study_fills_its_graph_and_table(tab, owner, data):
    start_and_stop(tab, owner)
    tab.get_by_role("button", name="Resume").click()
    tab.get_by_role("button", name="Carry on").click()
    expect(tab.locator(".node.finished")).to_have_count(4, timeout=LONG)
    expect(tab.locator("img.plots")).to_be_visible(timeout=LONG)
    expect(tab.locator(".claims")).to_contain_text("3x3 pairs over 5x5")
    tab.get_by_role("link", name="5x5", exact=True).click()
    expect(tab.locator("h1")).to_contain_text("eval-")


def test_the_api_rehearses_a_study_and_reaches_no_file_outside_the_roots(owner, data, tmp_path):
    planned = owner.api("POST", "/study?dry_run=true", {"study": "vgg-depth", "data": data}).json()
    assert planned["nets"] == 6 and "vgg-depth" in owner.json("/api/studies")["studies"]
    (file := tmp_path / "study.yaml").write_text("rows: [vgg-a]")
    warm_starts = {"dimensions": [{"key": "init.warm_start", "values": [str(file)]}]}
    for path, body, cause in (
        ("/study", {"study": str(file)}, "study: choose from"),
        ("/study", {"study": "vgg-init", "settings": {"init": {"warm_start": str(file)}}}, "init.warm_start"),
        ("/study", {"study": "vgg-init", "data": str(tmp_path)}, "outside the data roots"),
        ("/sweep", {"recipe": "vgg-a", "search": warm_starts}, "outside the data roots"),
    ):
        assert cause in owner.api("POST", path, {"data": data} | body).json()["error"]


@on_one_database
def test_a_sweep_is_started_from_its_form(tab, owner, data):
    tab.get_by_role("link", name="Studies").click()
    tab.get_by_role("link", name="New sweep").click()
    tab.get_by_label("Grid", exact=True).fill("optim.lx=1,2")
    expect(tab.locator("#summary")).to_contain_text("Did you mean optim.lr?", timeout=LONG)
    tab.get_by_label("Grid", exact=True).fill("optim.lr=0.01, 0.02 seed=1,2")
    expect(tab.locator("#summary")).to_contain_text("4 trials", timeout=LONG)
    tab.get_by_label("Size", exact=True).select_option("small")
    expect(tab.locator("#summary .command")).to_contain_text("--preset small")
    expect(tab.locator("#summary .command")).to_contain_text("--grid 'optim.lr=0.01, 0.02'")
    tab.get_by_label("Trials").fill("3")
    tab.get_by_role("button", name="Submit").click()
    expect(tab.locator("#job")).to_contain_text("a grid tries every point")
    tab.get_by_label("Search", exact=True).last.select_option("random")
    tab.get_by_role("button", name="Submit").click()
    tab.get_by_role("button", name="Stop").click(timeout=LONG)
    expect(tab.locator("h1 .state")).to_have_text("stopped", timeout=LONG)
    sweep = owner.json(f"/api/runs/{tab.url.split('/')[-2]}")
    search = sweep["spec"]["search"]
    assert [each["values"] for each in search["dimensions"]] == [[0.01, 0.02], [1, 2]]
    assert (search["method"], search["trials"], sweep["spec"]["preset"]) == ("random", 3, "small")
    for run in filter(None, [sweep["run"], *(trial["run"] for trial in sweep["trials"])]):
        owner.ended(run)
        owner.api("DELETE", f"/runs/{run}").raise_for_status()
