from playwright.sync_api import expect

from tests.history.depot import MARKUP
from tests.web.browser import new_tab
from tests.web.rig import call, get

WITH_UTC_TIMES = "p => [...p.childNodes].map(n => n.dateTime ?? n.textContent).join('')"


def test_the_alert_page_shows_what_the_command_tells(depot, chromium):
    alert = depot.alert("too_warm", MARKUP)
    [told] = depot.run("explain", alert["id"]).objects
    depot.worker.start().wait_ready(depot.web)
    try:
        assert get(depot.web, f"/api/alerts/{alert['id']}/explanation") == told
        assert call(depot.web, "/api/alerts/nothing/explanation")[0] == 404
        with new_tab(chromium) as tab:
            tab.page.goto(f"http://{depot.web}/#/alerts/{alert['id']}")
            shown = tab.page.locator("#explanation")
            summary = shown.locator(".prose").first.evaluate(WITH_UTC_TIMES)
            assert summary == told["summary"].replace("`", "")
            expect(shown.locator("tr", has_text="began")).to_contain_text("depot/fridges")
            expect(shown).to_contain_text("latest weather, as it was then")
            assert tab.errors == []
    finally:
        depot.worker.stop()
