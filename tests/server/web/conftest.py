"""One Chromium for each module. Its pages fail a test on any script error or refused resource."""

import re
import shutil

import pytest

from tests.harness import PATIENCE, until
from treadle.daemon.discovery import address_of

SCREENS = {
    "desktop": {"viewport": {"width": 1280, "height": 800}, "color_scheme": "light"},
    "phone": {"viewport": {"width": 390, "height": 844}, "color_scheme": "dark", "has_touch": True},
}
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    playwright.expect.set_options(timeout=PATIENCE * 1000)
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=QUIET)
        yield browser
        browser.close()


class Served:
    """The daemon, as a real process that keeps its port."""

    def __init__(self, agent, home):
        self._agent, self._home, self._port = agent, home, 0

    def up(self):
        self.process = self._agent.spawn("serve", f"--port={self._port}")
        until(lambda: address_of(self._home), "the daemon")
        self.url, self._port = address_of(self._home).url, address_of(self._home).port

    def kill(self):
        self.process.kill_when(lambda: True)


@pytest.fixture
def served(agent, home, model, configure):
    name = model.name.partition("/")[2]
    price = f'[providers.openai-chat.models."{name}"]\nprice = {{ input = 3, output = 15 }}'
    configure(f'model = "{model.name}"\nbase_url = "{model.url}"\nmode = "full"\n{price}')
    served = Served(agent, home)
    served.up()
    yield served
    # Playwright's event loop is still running, so the `home` fixture could not stop the jobs.
    agent.cli("stop", "--all")
    shutil.rmtree(home / "jobs", ignore_errors=True)


@pytest.fixture(params=SCREENS)
def page(request, browser, served, agent):
    context = browser.new_context(base_url=served.url, **SCREENS[request.param])
    context.set_default_timeout(PATIENCE * 1000)
    page, faults = context.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda said: re.search("Security Policy", said.text) and faults.append(said))
    page.on("request", lambda sent: sent.url.startswith(served.url) or faults.append(sent.url))
    page.on("response", lambda got: got.status == 500 and faults.append(got.url))
    page.goto(agent.cli("web", "--no-open").out.strip())
    page.wait_for_url(f"{served.url}/")
    yield page
    context.close()
    assert faults == []


@pytest.fixture
def config(served, home):
    """The daemon's config, in the default mode. It returns a way to add to that."""
    path = home / "config.toml"
    usual = path.read_text().replace('mode = "full"\n', "")
    path.write_text(usual)
    return lambda more="": path.write_text(f"{usual}\n{more}\n")
