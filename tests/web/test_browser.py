"""The dashboard in a real Chromium."""

import re
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from models.times import now_ms
from tests.support import free_port, wait_for
from tests.support.waiting import TIMEOUT_S
from tests.web.rig import MARKUP, get, new_rig, van

# Only data is drawn in a solid, strong red or blue.
HAS_DATA = """canvas => {
  if (!canvas.width) return false;
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const strong = (i) => Math.abs(data[i] - data[i + 2]) > 140 && data[i + 3] > 240;
  return data.some((_, i) => i % 4 === 0 && strong(i));
}"""

TILE = """<svg xmlns="http://www.w3.org/2000/svg" width="256" height="256">
  <rect width="256" height="256" fill="#cde"/></svg>"""
# A canvas refuses to be read once an image from another origin has been drawn on it.
IS_TILED = "canvas => { try { canvas.toDataURL(); return false; } catch { return true; } }"

expect.set_options(timeout=TIMEOUT_S * 1000)


class Tab:
    def __init__(self, page):
        self.page, self.errors, self.requests = page, [], []
        page.set_default_timeout(TIMEOUT_S * 1000)
        page.on("console", lambda m: m.type == "error" and self.errors.append(m.text))
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("dialog", lambda dialog: (self.errors.append("a script ran"), dialog.dismiss()))
        page.on("request", lambda request: self.requests.append(request.url))

    def section(self, title):
        self.page.locator("#side nav").get_by_text(title).click()

    def wait_until_drawn(self, figure):
        canvas = self.page.locator(f"{figure} canvas").first
        wait_for(lambda: canvas.evaluate(HAS_DATA), f"data in {figure}")


@contextmanager
def new_tab(chromium, **options):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield Tab(browser.new_page(color_scheme="light", **options))
        browser.close()


def test_an_operator_sees_an_alert_acknowledges_it_and_loses_nothing_to_a_kill(
    kafka, chromium, tmp_path
):
    with new_rig(kafka, tmp_path) as rig, new_tab(chromium) as tab:
        page, site = tab.page, f"http://{rig.start().web}/"
        page.goto(site)
        expect(page.locator("#firing")).to_contain_text("All clear")

        temps = enumerate([3, 4, 6, 9])
        rig.send(*(van(MARKUP, t, now_ms() - 9000 + n * 1000, lat=51 + n / 100) for n, t in temps))
        row = page.locator("#firing tbody tr")
        expect(row).to_contain_text(f"{MARKUP} is at 9.0 C")
        assert tab.requests.count(site) == 1
        minutes = get(rig.web, "/api/activity")["items"]
        assert [minute["raised"] for minute in minutes if minute["raised"]] == [{"critical": 1}]
        row.get_by_role("button", name="Acknowledge").click()
        page.get_by_label("Your name").fill("Ana")
        page.get_by_label("Why").fill(MARKUP)
        page.get_by_label("Why").press("Enter")
        expect(row).to_contain_text("Acknowledged by Ana")

        row.get_by_role("link").click()
        expect(page.locator(".timeline")).to_contain_text(f"Ana: {MARKUP}")
        tab.wait_until_drawn(".chart")
        plotted = "Object.values(Chart.instances)[0].data.datasets.map(s => s.data.map(p => p.y))"
        assert page.evaluate(plotted) == [[3, 4, 6, 9], [8] * 4, [7] * 4]

        page.get_by_role("button", name="Mute").click()
        page.get_by_role("dialog").get_by_role("button", name="Mute").click()
        tab.section("Alerts")
        expect(page.locator("#mutes")).to_contain_text(f"too_warm on {MARKUP}")
        page.get_by_role("button", name="Unmute").click()
        expect(page.locator("#mutes")).to_have_count(0)

        for section, figure in (("Windows", ".chart"), ("Devices", ".map")):
            tab.section(section)
            tab.wait_until_drawn(figure)
            page.get_by_role("link", name=MARKUP).click()
            expect(page.locator("h1")).to_have_text(MARKUP)
            tab.wait_until_drawn(figure)
            assert page.locator("main img").count() == 0
        tab.section("Pipeline")
        expect(page.locator(".flow .node")).to_have_count(6)
        expect(page.locator("#edges")).to_contain_text("listening")
        assert tab.errors == []
        assert all(url.startswith(site) for url in tab.requests)

        tab.section("Alerts")
        rig.workers[rig.web].kill()
        expect(page.locator("#notices")).to_contain_text("out of date")
        rig.workers[rig.web].start()
        expect(page.locator("#notices")).to_be_empty()
        page.reload()
        expect(row).to_contain_text("Acknowledged by Ana")


def test_a_large_fleet_can_be_searched_paged_grouped_and_mapped(kafka, chromium, tmp_path):
    tiles = f"http://127.0.0.1:{free_port()}"
    web = {"listen": "${WEB}", "token": "s3cret", "tiles": tiles + "/{z}/{x}/{y}.svg"}
    login = {"username": "ana", "password": "s3cret"}
    with new_rig(kafka, tmp_path, web=web) as rig, new_tab(chromium, http_credentials=login) as tab:
        page = tab.page
        page.route(
            f"{tiles}/**", lambda route: route.fulfill(body=TILE, content_type="image/svg+xml")
        )
        vans = (
            van(f"v{n}", 9 * (n < 30), lat=50 + n % 40 / 20, lon=n // 40 / 10) for n in range(1_600)
        )
        rig.start().send(*vans, van("..", 20))
        page.goto(f"http://{rig.web}/")
        expect(page.locator("#firing header")).to_contain_text("31")
        page.locator("#firing").get_by_role("button", name="Next").click()
        expect(page.locator("#firing tbody tr")).to_have_count(11)
        page.get_by_label("Grouping").select_option("label:site")
        page.get_by_role("link", name="south").click()
        expect(page.locator("#firing td.key")).to_have_text(["v1"])

        tab.section("Devices")
        expect(page.locator("main")).to_contain_text("1,601 devices")
        wait_for(lambda: page.locator(".map canvas").evaluate(IS_TILED))
        with page.expect_request(re.compile("/api/map/van.*south=")):
            page.get_by_role("button", name="Zoom in").click()
        page.get_by_label("Search keys").fill("V159")
        expect(page.locator("td.key")).to_have_count(11)
        page.get_by_label("Search keys").fill("")
        expect(page.locator("td.key")).to_have_count(25)
        page.get_by_role("button", name="temp").click()
        expect(page.locator("td.key").nth(1)).to_have_text("v9")
        page.locator("td.key a").first.click()
        expect(page.locator(".facts").first).to_contain_text("id..temp20")
        assert tab.errors == []


def test_a_view_that_is_loading_shows_its_progress_and_then_its_page(kafka, chromium, tmp_path):
    refusal = {"error": "still reading (40%); try again in a moment", "progress": 0.4}
    with new_rig(kafka, tmp_path) as rig, new_tab(chromium) as tab:
        page = tab.page
        rig.start().send(van("v1", 1))
        page.route("**/api/devices/van?*", lambda route: route.fulfill(status=503, json=refusal))
        page.goto(f"http://{rig.web}/#/devices")
        expect(page.locator("#notices")).to_have_text("Loading a large fleet: 40%")
        expect(page.locator("#side .state")).to_have_text("Loading")
        page.unroute_all()
        expect(page.locator("td.key")).to_have_text(["v1"])
        expect(page.locator("#notices")).to_be_empty()


def test_a_wrong_address_says_so_and_does_not_seem_to_be_loading(kafka, chromium, tmp_path):
    with new_rig(kafka, tmp_path) as rig, new_tab(chromium) as tab:
        page, site = tab.page, f"http://{rig.start().web}/"
        for path, said in (("alerts/gone", "Not found"), ("devices/van?sort=x", "cannot sort")):
            page.goto(f"{site}#/{path}")
            expect(page.locator("#notices")).to_contain_text(said)
            expect(page.get_by_text("Loading…")).to_be_hidden()
            expect(page.locator("#side .state")).to_have_text("Live")


def test_a_hidden_tab_counts_alerts_in_its_title_or_says_that_it_cannot(kafka, chromium, tmp_path):
    with new_rig(kafka, tmp_path) as rig, new_tab(chromium) as tab:
        page = tab.page

        def title_starts(text):
            page.clock.fast_forward(30_000)
            return page.title().startswith(text)

        page.clock.install()
        page.goto(f"http://{rig.start().web}/")
        expect(page.locator("#firing")).to_contain_text("All clear")
        page.evaluate("Object.defineProperty(document, 'hidden', { value: true })")
        rig.send(van("v1", 9))
        wait_for(lambda: title_starts("(1) Alerts"))
        rig.workers[rig.web].kill()
        wait_for(lambda: title_starts("(?) Alerts"))


def test_a_resolved_alert_shows_what_fired_it_and_no_later_mute(kafka, chromium, tmp_path):
    with new_rig(kafka, tmp_path) as rig, new_tab(chromium) as tab:
        rig.start().send(van("v1", 9, now_ms() - 2000), van("v1", 3, now_ms() - 1000))
        tab.page.goto(f"http://{rig.web}/")
        tab.page.locator("#past").get_by_role("link").click()
        cards = tab.page.locator(".card:has(h2:text-is('Values'))")
        expect(cards).to_contain_text(["when it firedtemp9", "when it resolvedtemp3"])

        tab.page.get_by_role("button", name="Mute").click()
        tab.page.get_by_label("Your name").fill("Ana")
        tab.page.get_by_label("Why").press("Enter")
        tab.section("Alerts")
        expect(tab.page.locator("#mutes")).to_contain_text("too_warm on v1")
        tab.page.reload()
        expect(tab.page.locator("#past td.actions")).to_have_text(re.compile("^Resolved"))


def test_the_demo_fills_every_page_of_a_phone(chromium, processes):
    port = free_port()
    demo = processes.headwater("demo", "--port", port).wait_for_output("The demo is ready")
    with new_tab(chromium, viewport={"width": 390, "height": 800}) as tab:
        page = tab.page
        page.goto(f"http://127.0.0.1:{port}/")
        expect(page.locator("table.alerts").first).to_contain_text(re.compile("mph"))
        for section, figure in (
            ("Alerts", None),
            ("Windows", ".chart"),
            ("Devices", ".map"),
            ("Pipeline", None),
        ):
            tab.section(section)
            page.wait_for_selector(f"main:has(h1:text('{section}')) table")
            if figure:
                tab.wait_until_drawn(figure)
            assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert tab.errors == []
    assert demo.stop() == 0
