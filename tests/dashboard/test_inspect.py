import io
import json

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.dashboard.conftest import HOSTILE_CLASS, on_one_database
from tests.helpers import card_of, encode, smooth_image, weights_file

expect.set_options(timeout=90_000)


def photo(name, seed=0, **options):
    return {"name": name, "mimeType": "image/jpeg", "buffer": encode(smooth_image(120, 200, seed), **options)}


def finished(tab):
    expect(tab.locator("h1 .state")).to_have_text("finished")
    expect(tab.locator(".plate img:visible").first).to_have_js_property("naturalWidth", 1750)
    return tab.url.split("/")[-2]


@on_one_database
def test_parts_are_marked_by_clicking_and_a_viewer_sees_the_result(tab, site, owner, trained):
    tab.goto(f"/runs/{trained}/")
    tab.get_by_role("link", name="Inspect", exact=True).click()
    tab.get_by_role("link", name="Correspondence", exact=True).click()
    (turned := Image.Exif())[0x0112] = 6
    tab.get_by_label("Images").set_input_files([photo("n01440764_18.JPEG", exif=turned)])
    expect(tab.locator(".picture img")).to_have_js_property("height", 156)
    tab.get_by_label("Images").set_input_files([photo("<b>é.jpg"), photo("turned.jpg", 1, exif=turned)])
    pictures = tab.locator(".picture")
    expect(pictures.first.locator("img")).to_have_js_property("height", 156)
    expect(pictures.last.locator("img")).to_have_js_property("height", 433)
    tab.get_by_label("Part", exact=True).fill(part := "<i>eye</i> $x$")
    pictures.first.click(position={"x": 130, "y": 39})
    tab.get_by_role("button", name="Inspect").click()
    expect(tab.locator("#refusal")).to_contain_text(f"'{part}' is marked on one image only")
    pictures.last.click(position={"x": 130, "y": 195})
    tab.keyboard.press("ArrowRight")
    expect(tab.locator("#parts")).to_have_text(f"{part}: 2 of 2")
    tab.get_by_label("A high layer").select_option("fc6")
    tab.get_by_role("button", name="Inspect").click()

    expect(tab.locator("#findings")).to_contain_text(f"{part}: 0.")
    run = owner.json(f"/api/runs/{finished(tab)}")
    places = [(mark["x"], mark["y"]) for mark in run["spec"]["marks"]]
    np.testing.assert_allclose(places, [(100, 30), (62, 90)], atol=1)
    assert run["spec"]["layers"] == ["fc6"]
    assert not list((site.root.parent / "home" / "data").glob(".upload*"))

    viewer = site.visitor("ines", "viewer")
    page = viewer.page(f"/runs/{trained}/inspect/")
    assert run["run"] in page and 'id="inspection"' not in page
    assert viewer.fill(f"/runs/{trained}/inspect/?view=filters").status_code == 403
    assert Image.open(io.BytesIO(viewer.get(f"/runs/{run['run']}/inspection/parts.png").content)).width == 1750
    assert viewer.json(f"/api/runs/{run['run']}/inspection/numbers.json")["parts"][0]["part"] == part
    assert viewer.get(f"/runs/{run['run']}/inspection/attempt.json").status_code == 404


@pytest.mark.acceptance
@on_one_database
def test_the_slider_goes_through_the_epochs(tab, owner, trained):
    tab.goto(f"/runs/{trained}/inspect/?view=evolution")
    tab.get_by_label("Layer").select_option("conv2_1")
    tab.get_by_label("Features").fill("1, 99")
    tab.get_by_role("button", name="Inspect").click()
    expect(tab.locator("#refusal")).to_contain_text("has the features 0 to 15, and no feature 99")
    tab.get_by_label("Features").fill("1, 3")
    tab.get_by_role("button", name="Inspect").click()
    expect(tab.locator("#frames output")).to_have_text("epoch 6")
    finished(tab)
    tab.get_by_label("Checkpoint").press("ArrowLeft")
    expect(tab.locator("#frames output")).to_have_text("epoch 5")
    expect(tab.locator("#frames figure:visible")).to_have_attribute("data-frame", "epoch 5")
    tab.get_by_role("link", name="Inspect again").click()
    expect(tab.get_by_label("Layer")).to_have_value("conv2_1")
    expect(tab.locator("#earlier li").first).to_contain_text("Evolution of conv2_1")


@on_one_database
def test_the_api_refuses_what_cannot_work_and_paths_outside_the_roots(owner, trained, tmp_path):
    def refused(**body):
        answer = owner.api("POST", "/explain", {"models": [trained], **body})
        assert answer.status_code == 400
        return answer.json()["error"]

    layers = [each["layer"] for each in owner.json(f"/api/runs/{trained}/layers")["layers"]]
    assert f"Choose from: {', '.join(layers)}." in refused(view="deconvnet", layers="conv9")
    (outside := tmp_path / "mine.jpg").write_bytes(photo("")["buffer"])
    assert "outside the data roots" in refused(view="occlusion", images=[str(outside)])
    assert "outside the data roots" in refused(view="filters", models=[trained, str(outside)])
    for spec, content, cause in [("[]", b"", "JSON object"), ("{}", b"text", "a.jpg: That is not an image")]:
        form = {"data": {"spec": spec}, "files": {"images": ("a.jpg", content)}}
        assert cause in owner.post("/api/explain/upload", headers={"X-CSRFToken": owner.csrf()}, **form).json()["error"]
    for view in ("deconvnet", "filters", "occlusion", "invariance", "activations"):
        assert HOSTILE_CLASS not in owner.page(f"/runs/{trained}/inspect/", view=view)


@pytest.mark.acceptance
def test_an_upload_by_the_api_makes_one_run_and_the_other_forms_work(site, owner, data, trained):
    spec = {"view": "occlusion", "models": [trained], "true_classes": [HOSTILE_CLASS]}
    form = {"data": {"spec": json.dumps(spec)}, "files": {"images": ("a.jpg", photo("")["buffer"])}}
    headers = {"X-CSRFToken": owner.csrf(), "Idempotency-Key": "once"}
    (run_id,) = {owner.post("/api/explain/upload", headers=headers, **form).json()["run"] for _ in range(2)}
    assert f"the true class, {HOSTILE_CLASS}," in owner.ended(run_id)["findings"][0]
    assert HOSTILE_CLASS not in owner.page(f"/runs/{run_id}/")
    for view, fields, findings in [
        ("filters", {"beside": f"{trained}@best", "data": data}, 2),
        ("deconvnet", {"beside": f"{trained}@best", "layers": "conv1_1", "workers": 2}, 0),
        ("invariance", {"data": data, "sample": 2}, 2),
        ("activations", {"data": data}, 1),
    ]:
        run = owner.ended(owner.fill(f"/runs/{trained}/inspect/?view={view}", fields).url.path.split("/")[2])
        assert run["status"] == "finished" and len(run["findings"]) == findings, run["reason"]


@pytest.mark.acceptance
def test_imported_weights_get_the_tab_from_an_inspection_of_them(tab, site, owner, evaluated):
    file = weights_file(site.root / "imported.safetensors", card_of("googlenet"))
    first = owner.ended(owner.submit("explain", view="filters", models=[str(file)]))["run"]
    tab.goto(f"/runs/{first}/")
    tab.get_by_role("link", name="Inspect again").click()
    expect(tab.locator("#earlier li")).to_have_count(1)
    expect(tab.get_by_role("link", name="Evolution")).to_have_count(0)
    tab.get_by_role("link", name="Activations", exact=True).click()
    tab.get_by_label("Images", exact=True).set_input_files([photo("a.jpg")])
    tab.get_by_label("Layer").select_option("inception3a.conv5x5")
    tab.get_by_role("button", name="Inspect").click()
    expect(tab.locator("#findings")).to_contain_text("a.jpg: ")
    assert owner.json(f"/api/runs/{finished(tab)}")["spec"]["models"] == [str(file)]
    assert owner.get(f"/runs/{evaluated}/inspect/").status_code == 404
