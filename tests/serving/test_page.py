"""The page and /docs, as a person uses them in Chromium."""

import shutil

import filming
import pytest
from playwright.sync_api import expect, sync_playwright
from support import a_gei, a_gif, a_photo, frames, walker, write

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium on PATH")


@pytest.fixture(scope="module")
def browser():
    quiet = ["--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)


@pytest.fixture
def page(browser, client):
    key = client.headers["Authorization"].removeprefix("Bearer ")
    page, asked, faults = browser.new_page(http_credentials={"username": "", "password": key}), [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("pageerror", faults.append)
    page.goto(str(client.base_url))
    expect(page.locator("#notes")).to_contain_text("synthetic")
    yield page
    page.close()
    assert not faults and all(url.startswith((str(client.base_url), "data:", "blob:")) for url in asked)


def drop(page, paths):
    mouse, dragged = (
        page.context.new_cdp_session(page),
        {"items": [], "files": [*map(str, paths)], "dragOperationsMask": 1},
    )
    for event in ("dragEnter", "dragOver", "drop"):
        mouse.send("Input.dispatchDragEvent", {"type": event, "x": 400, "y": 200, "data": dragged})


def test_images_get_answers_with_a_legend_and_a_bad_range_gets_plain_words(page, model, tmp_path):
    write(tmp_path, {"<b>a.png": a_gei(1), "face.png": a_photo(), "junk.png": "x"})
    page.set_input_files("#files", [tmp_path / name for name in ("<b>a.png", "face.png", "junk.png")])
    good, face, junk = (page.locator("article").nth(n) for n in range(3))
    (answer,) = model.predict(a_gei(1))
    expect(good.locator("h2")).to_have_text("<b>a.png")
    expect(good).to_contain_text(f"90% interval: {answer.lower:g} to {answer.upper:g}")
    expect(good.locator(".bar")).to_have_count(101)
    expect(face).to_contain_text("No interval holds")
    expect(junk).to_contain_text("not an image")
    expect(page.locator("#legend")).to_be_visible()
    page.fill("#oldest", "-4")
    page.keyboard.press("Tab")
    expect(page.locator("#status")).to_contain_text("Give two whole ages")
    expect(page.locator("article")).to_have_count(0)
    page.fill("#oldest", "100")
    page.keyboard.press("Tab")
    expect(good).to_contain_text("Aged 0 to 100: over 99%")


def test_a_video_on_a_phone_shows_that_it_is_busy_then_an_error_and_the_same_file_works_again(page, model, tmp_path):
    clip = write(tmp_path, {"walk.mp4": filming.video([filming.Actor(walker(3))], 2.8, shape=(216, 320))}) / "walk.mp4"
    page.set_viewport_size({"width": 360, "height": 700})
    page.set_input_files("#files", clip)
    expect(page.locator(".age")).to_have_text(f"{round(model.predict(clip)[0].age, 2):.1f} years", timeout=60_000)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    held = []
    page.route("**/v1/predict*", lambda route: held.append(route))
    with page.expect_request("**/v1/predict*"):
        page.set_input_files("#files", clip)
    expect(page.locator("#busy")).to_have_text("Working on walk.mp4…")
    held[0].abort()
    expect(page.locator("#status")).to_contain_text("cannot be reached")
    expect(page.locator("article, #busy:visible, #legend:visible")).to_have_count(0)
    page.unroute("**/v1/predict*")
    page.set_input_files("#files", clip)
    expect(page.locator(".age")).to_be_visible(timeout=60_000)


def test_frames_are_a_walk_when_their_folder_or_the_user_says_so(page, tmp_path):
    write(tmp_path, frames("a") | frames("b", 1) | {"b/4.png": "x"} | {f"gifs/{n}.gif": a_gif(n) for n in range(9)})
    drop(page, [tmp_path / "a", tmp_path / "b"])
    expect(page.locator("article h2")).to_have_text(["a", "b"])
    expect(page.locator("article").last).to_contain_text("skipped 1 unreadable frame")
    page.set_input_files("#folder", tmp_path / "gifs")
    expect(page.locator("article img")).to_have_count(9)

    drop(page, tmp_path.glob("a/*"))
    expect(page.locator("#status")).to_contain_text("tick that box")
    page.check("#frames")
    expect(page.locator("article h2")).to_have_text(["One walk"])
    assert page.locator("article img").evaluate("image => image.decode().then(() => image.naturalHeight)") == 128


def test_try_it_out_in_the_docs(page, client, tmp_path):
    page.goto(f"{client.base_url}/docs")
    page.click(".opblock-post .opblock-summary-control")
    page.click(".try-out__btn")
    if not page.locator("tr[data-property-name=files] input[type=file]").count():
        page.click("tr[data-property-name=files] .json-schema-form-item-add")
    page.set_input_files("tr[data-property-name=files] input[type=file]", write(tmp_path, {"a.png": a_gei()}) / "a.png")
    with page.expect_response("**/v1/predict*") as answered:
        page.click(".execute")
    assert [(each["source"], each["error"]) for each in answered.value.json()["predictions"]] == [("a.png", None)]
