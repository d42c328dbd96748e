"""The playground in headless Chromium."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.tools import tool

expect.set_options(timeout=60_000)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=tool("chromium"), args=[only_loopback])


@contextmanager
def playground(browser, http):
    """Fails if a script throws, the page's own policy blocks anything, or another host is asked."""
    faults, home = [], str(http.base_url)
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda r: r.url.startswith(home) or faults.append(r.url))
        page.goto(home)
        yield page
    assert not faults


def choose(page, content, model, task=None, name="a.png"):
    page.get_by_label("Model").select_option(model)
    page.locator("#file").set_input_files({"name": name, "mimeType": "a/b", "buffer": content})
    expect(page.locator(".sheet")).to_have_count(1)
    if task:
        page.get_by_label("Task").select_option(task)


def run(page):
    page.get_by_role("button", name="Run").click()
    expect(page.locator("#stop")).to_be_hidden()
    assert page.locator("#error").inner_text() == ""
