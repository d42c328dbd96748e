import json

import pytest
from playwright.sync_api import expect

from tests.support import dots, pdf_of, saved, variants
from tests.support.browser import choose, chromium, playground, run
from tests.support.florence import picture
from tests.support.tools import output_of

RED = saved(picture("red"))
SEND = """([kind, bytes]) => {
    const data = new DataTransfer();
    data.items.add(new File([new Uint8Array(bytes)], "a.png"));
    const options = {dataTransfer: data, clipboardData: data, bubbles: true};
    document.body.dispatchEvent(new (kind === "drop" ? DragEvent : ClipboardEvent)(kind, options));
}"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, http):
    with playground(browser, http) as page:
        expect(page.locator("#task")).to_have_value("caption")
        yield page


@pytest.mark.parametrize("way", ["drop", "paste"])
def test_a_box_is_drawn_where_it_is_in_a_turned_photo(page, way):
    turned = variants.turned(picture("red"), 6, "TIFF")
    page.evaluate(SEND, [way, list(turned)])
    page.get_by_label("Task").select_option("detect")
    run(page)
    expect(page.locator("figure image")).to_have_attribute("width", "200")
    whole, box = (page.locator(part).bounding_box() for part in ("figure image", ".regions path"))
    scale = 200 / whole["width"]
    found = box["x"] - whole["x"], box["y"] - whole["y"], box["width"], box["height"]
    assert [n * scale for n in found] == pytest.approx([20, 20, 80, 60], abs=3)
    assert json.loads(page.locator(".answer pre").inner_text())["results"][0]["task"] == "detect"


def test_a_quad_is_drawn_as_its_polygon(page):
    choose(page, RED, "generated", "ocr_lines")
    run(page)
    expect(page.locator(".text")).to_have_text("red page")
    expect(page.locator(".regions path")).to_have_attribute(
        "d", "M2.1 2.05 6.1 2.15 6.3 4.05 2.3 4.15Z"
    )


def test_a_document_shows_page_by_page_and_its_text_stays_text(page):
    file = pdf_of(dots.page("red"), *[dots.page("blue")] * 19)
    choose(page, file, "dots", name="a.pdf")
    page.get_by_role("button", name="Run").click()
    expect(page.locator("#status")).to_contain_text("of 20 pages")
    expect(page.locator("#status")).to_contain_text("Done")
    first, last = page.locator(".sheet").first, page.locator(".sheet").nth(19)
    expect(first.locator(".text h1")).to_have_text("猫 <script>")
    expect(first.locator(".text td")).to_have_text("a")
    expect(first.get_by_role("img", name="img-0.jpeg").locator("image")).to_have_count(1)
    expect(first.locator(".regions path")).to_have_count(5)
    expect(last.locator("math msup")).to_have_text("x2")
    assert last.locator("figure image").get_attribute("href") is None
    last.scroll_into_view_if_needed()
    expect(last.locator("figure image")).to_have_attribute("width", "100")


def test_stop_keeps_the_pages_that_were_read(page):
    choose(page, pdf_of(*[dots.page("blue")] * 500), "dots", name="a.pdf")
    page.get_by_role("button", name="Run").click()
    expect(page.locator("#status")).to_contain_text("of 500 pages")
    page.get_by_role("button", name="Stop").click()
    page.wait_for_timeout(500)
    expect(page.locator("#status")).to_have_text("Stopped.")
    assert 1 <= page.locator("math").count() < 500


def test_a_dragged_box_is_sent_in_pixels_of_the_original(page):
    choose(page, saved(picture("red").resize((4000, 2000))), "generated", "classify_region")
    expect(page.locator("figure image")).to_have_attribute("width", "4000")
    at = page.locator("figure svg").bounding_box()
    page.mouse.move(at["x"] + at["width"] / 2, at["y"] + at["height"] / 2)
    page.mouse.down()
    page.mouse.move(at["x"] + at["width"] / 4, at["y"] - 10)
    page.mouse.up()
    box = json.loads(f"[{page.get_by_label('Region:').input_value()}]")
    assert box == pytest.approx([1000, 0, 2000, 1000], abs=8)
    assert f"region={json.dumps(box, separators=',:')}" in page.locator("#curl").text_content()
    with page.expect_response("**/v1/tasks") as reply:
        run(page)
    assert reply.value.json()["results"][0]["task"] == "classify_region"


@pytest.mark.parametrize(
    ("model", "task", "image", "printed"),
    [
        ("generated", "prompt", picture("red"), "box"),
        ("dots", "document", dots.page("blue"), "x^2"),
    ],
)
def test_copied_calls_run_as_they_are(page, tmp_path, model, task, image, printed):
    name = 'it\'s; "a" $(false),\\.png'
    (tmp_path / name).write_bytes(saved(image))
    choose(page, saved(image), model, task, name)
    if task == "prompt":
        page.get_by_label("Text").fill("<TAGS>")
    page.get_by_text("This call as").click()
    for button, language in (("Copy curl", "sh"), ("Copy Python", "python")):
        page.get_by_role("button", name=button).click()
        assert printed in output_of(
            language, page.evaluate("navigator.clipboard.readText()"), tmp_path
        )


def test_by_keyboard_on_a_narrow_screen(page):
    page.set_viewport_size({"width": 340, "height": 640})
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    expect(file := page.locator("#file")).to_be_focused()
    file.set_input_files({"name": "a" * 90, "mimeType": "image/png", "buffer": RED})
    for key in ("Tab", "Tab", *"detect", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".found li")).to_contain_text("red")
    assert page.evaluate("document.documentElement.scrollWidth") == 340


def test_a_bad_file_shows_its_cause(page):
    choose(page, b"<b>no</b>", "generated")
    expect(page.locator("figcaption")).to_contain_text("no format that can be read")
    page.get_by_role("button", name="Run").click()
    expect(page.get_by_role("alert")).to_contain_text("no format that can be read")
