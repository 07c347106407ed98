import re

from playwright.sync_api import expect

from tests.command import wait_until
from tests.dashboard.conftest import HOSTILE_CLASS, HOSTILE_NAME, on_one_database
from tests.dashboard.site import QUICK

expect.set_options(timeout=90_000)


def drawn(tab, chart, what):
    return tab.evaluate(f"(plot => plot?.data && ({what}))(document.querySelector('[data-chart={chart}]'))")


def points(tab):
    return drawn(tab, "loss", "plot.data[0].x.length") or 0


@on_one_database
def test_a_run_from_the_form_to_the_leaderboard(tab, owner, data, trained):
    tab.get_by_role("link", name="New job").click()
    tab.get_by_label("Recipe").select_option("vgg-d")
    expect(tab.get_by_text("VGG-D (16 layers)")).to_be_visible()
    tab.get_by_label("Name", exact=True).fill("watched")
    tab.get_by_label("Warm start").fill(trained)
    for group in tab.locator("details > summary").all():
        group.click()
    for key, value in (QUICK | {"schedule.epochs": 100_000, "augment.scale": "36-48", "optim.lr": "fast"}).items():
        setting = tab.locator(f"[name='{key}']")
        setting.select_option(value) if key == "schedule.kind" else setting.fill(str(value))
    expect(tab.locator(".departs", has_text="optim.lr")).to_contain_text("The recipe has 0.01")
    tab.get_by_role("button", name="Submit").click()
    expect(tab.locator(".wrong", has_text="optim.lr")).to_contain_text("valid number")
    expect(tab.get_by_label("optim.lr")).to_be_focused()
    tab.keyboard.press("Control+a")
    tab.keyboard.type("1e-3")
    expect(tab.locator("#summary")).to_contain_text("Projected from the speed of")
    expect(tab.locator("#summary .command")).to_contain_text("--set optim.lr=0.001")
    tab.get_by_role("button", name="Submit").dblclick()

    state = tab.locator("h1 .state")
    expect(state).to_have_text("running")
    run_id = tab.url.split("/")[-2]
    assert owner.json("/api/runs", q="watched")["count"] == 1
    seen = wait_until(lambda: points(tab))
    wait_until(lambda: points(tab) > seen)
    assert wait_until(lambda: drawn(tab, "top1_error", "plot.layout.shapes[0].y0")) == 27.0

    tab.get_by_role("button", name="Stop").click()
    tab.get_by_role("button", name="Resume").click()
    stopped = owner.json(f"/api/runs/{run_id}")
    assert stopped["status"] == "stopped" and stopped["step"] > 0
    tab.get_by_label("Epochs in all").fill(str(epochs := stopped["step"] // 13 + 3))
    tab.keyboard.press("Enter")
    expect(state).to_have_text("finished")
    expect(tab.locator("#step")).to_have_text(f"step {13 * epochs:,}")
    wait_until(
        lambda: "restart" in (drawn(tab, "top1_error", "plot.layout.shapes.map(shape => shape.label?.text)") or [])
    )
    steps = owner.json(f"/api/runs/{run_id}/curves", points=10**6)["curves"]["train_loss"]["x"]
    assert steps == sorted(set(steps)) and steps[-1] == 13 * epochs
    expect(tab.locator(".lineage")).to_contain_text(HOSTILE_NAME)

    tab.get_by_role("link", name="Leaderboard", exact=True).click()
    tab.locator("#ranking").get_by_role("link", name="watched").click()
    record = {"experiment_ids": ["1"], "filter": f"run_name = '{run_id}'"}
    (tracked,) = owner.post("/mlflow/api/2.0/mlflow/runs/search", json=record).json()["runs"]
    assert tracked["info"]["status"] == "FINISHED"
    assert tracked["info"]["run_id"] in owner.get(f"/runs/{run_id}/mlflow", follow_redirects=False).headers["location"]

    tab.get_by_role("button", name="Delete", exact=True).click()
    tab.get_by_role("button", name="Delete for good").click()
    expect(tab.get_by_text("Deleted watched.")).to_be_visible()
    assert owner.get(f"/api/runs/{run_id}").status_code == 404


@on_one_database
def test_every_page_fits_a_phone_and_keeps_users_text_as_text(tab, owner, trained, evaluated):
    dataset = owner.json("/api/datasets")["datasets"][0]["id"]
    with_text = {
        "/": HOSTILE_NAME,
        f"/runs/{trained}/": HOSTILE_NAME,
        f"/runs/{evaluated}/": HOSTILE_CLASS,
        f"/compare/?run={trained}": HOSTILE_NAME,
        "/leaderboards/": HOSTILE_NAME,
        f"/data/{dataset}/": HOSTILE_CLASS,
    }
    tab.set_viewport_size({"width": 380, "height": 800})
    for path in (
        *with_text,
        "/new/",
        "/new/pack/",
        "/new/study/",
        "/studies/",
        "/papers/",
        "/data/",
        "/try/",
        "/cluster/",
        "/account/",
        "/people/",
    ):
        assert tab.goto(path).ok
        expect(tab.locator("main")).to_contain_text(with_text.get(path, ""))
        if tab.locator("[data-chart]").count():
            expect(tab.locator(".main-svg").first).to_be_visible()
        assert tab.evaluate("document.documentElement.scrollWidth") == 380, path
        assert not tab.locator("img[src=x]").count()
        unlabelled = "all => all.filter(e => !e.labels.length && !e.ariaLabel).map(e => e.name)"
        assert tab.locator("input:not([type=hidden]), select").evaluate_all(unlabelled) == [], path
    tab.goto(f"/data/{dataset}/")
    expect(tab.locator(".xtick").first).to_have_text(re.compile("."))
    assert HOSTILE_CLASS in tab.locator(".xtick").all_text_contents()


@on_one_database
def test_zooming_reloads_the_points_and_the_theme_is_kept(tab, trained):
    tab.goto(f"/runs/{trained}/")
    whole = wait_until(lambda: points(tab))
    box = tab.locator("[data-chart=top1_error] .nsewdrag").bounding_box()
    tab.mouse.move(box["x"] + 0.4 * box["width"], box["y"] + 50)
    tab.mouse.down()
    tab.mouse.move(box["x"] + 0.6 * box["width"], box["y"] + 50, steps=5)
    tab.mouse.up()
    wait_until(lambda: points(tab) < whole / 2, seconds=20)
    tab.get_by_role("button", name="Light or dark").click()
    tab.goto("/api/docs")
    expect(tab.get_by_text("/api/train").first).to_be_visible()
    tab.goto("/")
    expect(tab.locator("html")).to_have_attribute("data-theme", "dark")
