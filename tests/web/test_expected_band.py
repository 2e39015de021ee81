"""The page of an `unusual` alert, in a real Chromium."""

from playwright.sync_api import expect

from models.times import now_ms
from tests.rules.unusual.series import DAY, sampled, wave
from tests.support import wait_for
from tests.web.rig import get, new_rig, van
from tests.web.test_browser import new_tab

PLOTTED = """() => Object.fromEntries(Object.values(Chart.instances).flatMap(
  chart => chart.data.datasets.map(({ label, data }) => [label, data.map(point => point.y)])))"""


def test_the_band_is_drawn_with_or_without_an_explanation(kafka, chromium, tmp_path):
    with new_rig(kafka, tmp_path) as rig, new_tab(chromium) as tab:
        rules = "rules:\n  odd: {from: van, unusual: temp}\n"
        rig.config.write_text(rig.config.read_text().replace("rules:\n", rules))
        start, series = now_ms() - 4 * DAY * 1000, sampled(wave, 4, 600)
        spike = series[-20][0]
        rig.start().send(*(van("v", v + 15 * (t == spike), start + t * 1000) for t, v in series))
        [alert] = wait_for(lambda: get(rig.web, "/api/alerts?rule=odd")["items"])
        page = tab.page

        page.route(
            "**/explanation", lambda route: route.fulfill(status=503, json={"error": "busy"})
        )
        page.goto(f"http://{rig.web}/#/alerts/{alert['id']}")
        plotted = wait_for(lambda: page.evaluate(PLOTTED))
        assert plotted["high"] == [alert["values"]["high"]] * 2
        assert max(plotted["temp"]) == alert["values"]["value"]

        page.unroute("**/explanation")
        page.reload()
        expect(page.locator("#explanation")).to_contain_text("temp spiked to")
        plotted = wait_for(lambda: "expected" in (found := page.evaluate(PLOTTED)) and found)
        assert len(plotted["low"]) == len(plotted["high"]) > 90
        assert max(plotted["expected"]) - min(plotted["expected"]) > 5
