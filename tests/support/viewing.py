"""A running `proveout view`, and a real Chromium to look at it with."""

import contextlib
import http.client
import shutil
import signal
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.fast import Fast

PATIENCE_MS = 60_000
# A third of Chromium's time goes on its own hidden interface, on spare processes and on emulating a GPU.
_LEAN = [
    "--disable-gpu",
    "--disable-software-rasterizer",
    "--in-process-gpu",
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,PreloadTopChromeWebUI,RenderDocument,"
    "SpareRendererForSitePerProcess,ProactivelySwapBrowsingInstance,PaintHolding,HttpsUpgrades,"
    "Translate,OptimizationHints,MediaRouter",
]


@contextlib.contextmanager
def viewer(project, *args):
    """Yields its URL."""
    process = project.start("view", "--port", "0", *args)
    line = process.stdout.readline()
    assert line, project.finish(process)
    try:
        yield line.split()[-1]
    finally:
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in project.finish(process).stderr


def fetch(url, target="/", method="GET", **headers):
    """The status, headers and body of `target`, under the URL's folder."""
    with contextlib.closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)) as connection:
        connection.request(method, urlsplit(url).path.rstrip("/") + target, headers=headers)
        response = connection.getresponse()
        return response.status, response.headers, response.read()


@contextlib.contextmanager
def chromium():
    """Keep it no longer than a module: while it lasts, no other event loop can run on this thread."""
    Fast.leave_out()
    if not (path := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=_LEAN)
        yield browser
        browser.close()


@contextlib.contextmanager
def tab(browser, **options):
    """Fails on a script's error, a dialog, or anything that the page's policy had to block."""
    problems = []
    with browser.new_context(reduced_motion="reduce", **options) as context:
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.on("pageerror", problems.append)
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda said: "Content Security" in said.text and problems.append(said.text))
        yield page
    assert not problems


def texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_inner_texts()]
