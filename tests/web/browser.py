"""A real Chromium, and what the tests of pages do with one of its tabs."""

from contextlib import contextmanager
from urllib.parse import quote

from playwright.sync_api import expect, sync_playwright

from tests.support import wait_for, wait_until_equal
from tests.support.waiting import TIMEOUT_S

ZONE = "Asia/Kolkata"  # Not UTC, so that a time which is shown in UTC is seen to be.
# With no GPU to emulate and no services to call, Chromium spends its time on the pages.
_FLAGS = ("--disable-gpu", "--disable-background-networking", "--disable-component-update")
PHONE = {"width": 360, "height": 740}

_PLOTTED = """name => {
  const canvas = document.querySelector(`canvas[aria-label="Chart of ${name}"]`);
  const chart = canvas && Chart.getChart(canvas);
  const lines = chart?.data.datasets.map(({ label, data }) => [label, data.map(p => p.y)]);
  return chart && Object.fromEntries(lines);
}"""
# Only data is drawn in a solid, strong red or blue.
_COLUMNS_OF = """(canvas, sign) => {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const { top, bottom } = Chart.getChart(canvas).chartArea;
  const found = new Set();
  for (let n = Math.ceil(top) * canvas.width; n < Math.floor(bottom) * canvas.width; n++) {
    if (sign * (data[4 * n] - data[4 * n + 2]) > 120 && data[4 * n + 3] > 100) {
      found.add(n % canvas.width);
    }
  }
  return found.size / canvas.width;
}"""
# Above the highest value there is only the shading of alerts, which is red.
_SHADED = """canvas => {
  const { top, left, width } = Chart.getChart(canvas).chartArea;
  const { data } = canvas.getContext("2d").getImageData(left, top + 4, width, 1);
  return data.filter((red, n) => n % 4 === 0 && red > data[n + 2] + 60).length / width;
}"""
_CUT_OFF = """() => [...document.querySelectorAll("button, select, input, h1, h2, .badge, .label")]
  .filter(it => !it.closest(".scroll:not(:has(.alerts, .stacks))") && !it.matches(".skip"))
  .filter(it => it.getBoundingClientRect().right > innerWidth + 1)
  .map(it => it.outerHTML.slice(0, 120))"""

expect.set_options(timeout=TIMEOUT_S * 1000)


class Tab:
    def __init__(self, page, site=""):
        self.page, self.site, self.errors, self.requests = page, site, [], []
        self.light, self.notices = page.locator("#side .state"), page.locator("#notices")
        page.set_default_timeout(TIMEOUT_S * 1000)
        page.on("console", self._logged)
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("dialog", lambda dialog: (self.errors.append("a script ran"), dialog.dismiss()))
        page.on("request", lambda request: self.requests.append(request.url))

    def _logged(self, message):
        # Chromium logs each refusal of the API, such as that of a store which is loading.
        is_refusal = "Failed to load" in message.text and "/api/" in message.location["url"]
        if message.type == "error" and not is_refusal:
            self.errors.append(f"{message.text} {message.location['url']}")

    def open(self, *names, query=""):
        path = "/".join(quote(name, safe="") for name in names)
        self.page.goto(f"{self.site}#/{path}{query and '?'}{query}")
        return self.page

    def refresh(self):
        """Has the page ask now, as on coming back to its tab, and not at its next update."""
        self.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")

    def section(self, title):
        self.page.locator("#side nav").get_by_text(title).click()

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def sign(self, name, why=""):
        """Fills in the open dialog, and sends it."""
        self.page.get_by_label("Your name").fill(name)
        self.page.get_by_label("Why", exact=True).fill(why)
        self.page.keyboard.press("Enter")
        expect(self.page.get_by_role("dialog")).to_have_count(0)

    def chart(self, name):
        return self.page.get_by_role("img", name=f"Chart of {name}", exact=True)

    def plotted(self, name, until=bool):
        """A chart's heights by series, once they pass `until`."""

        def found():
            lines = self.page.evaluate(_PLOTTED, name)
            assert lines and until(lines), lines
            return lines

        return wait_for(found, f"the chart of {name}")

    def expect_chart(self, name, lines):
        """Waits for exactly these, since a chart may at first be of an earlier answer or page."""
        wait_until_equal(lambda: self.page.evaluate(_PLOTTED, name), lines, f"the chart of {name}")

    def inked(self, name, colour):
        """The share of a chart's width in which something "red" or "blue" is drawn."""
        return self.chart(name).evaluate(_COLUMNS_OF, 1 if colour == "red" else -1)

    def shaded(self, name):
        """The share of a chart's width that is shaded for critical alerts."""
        return self.chart(name).evaluate(_SHADED)

    def download(self, card):
        with self.page.expect_download() as started:
            self.page.locator(card).get_by_role("button", name="Download CSV").click()
        return started.value.path().read_text(encoding="utf-8-sig")

    def cut_off(self):
        """What reaches past the right edge of the screen."""
        width = self.page.evaluate("document.documentElement.scrollWidth")
        too_wide = [f"the page, at {width}"] * (width > self.page.viewport_size["width"])
        return too_wide + self.page.evaluate(_CUT_OFF)


@contextmanager
def new_browser(chromium, *arguments):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=[*_FLAGS, *arguments])
        yield browser
        browser.close()


@contextmanager
def tab_of(browser, site="", **options):
    usual = {"color_scheme": "light", "timezone_id": ZONE, "locale": "en-GB"}
    with browser.new_context(**usual | options) as context:
        yield Tab(context.new_page(), site)


@contextmanager
def new_tab(chromium, **options):
    with new_browser(chromium) as browser, tab_of(browser, **options) as tab:
        yield tab
