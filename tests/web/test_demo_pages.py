"""The dashboard of `headwater demo`, which is the first that a newcomer sees."""

from playwright.sync_api import expect

from tests.support import free_port, wait_for
from tests.web.browser import PHONE, new_tab


def test_the_demo_fills_every_page_of_a_phone(chromium, processes):
    port = free_port()
    demo = processes.headwater("demo", "--port", port).wait_for_output("The demo is ready")
    with new_tab(chromium, site=f"http://127.0.0.1:{port}/", viewport=PHONE) as tab:
        page = tab.open()
        expect(page.locator("table.alerts").first).to_contain_text("mph")
        for section, figure in (
            ("Alerts", ".headline"),
            ("Review", ".chart"),
            ("Devices", ".dot"),
            ("Windows", ".chart"),
            ("Rules", "td"),
            ("Pipeline", ".flow .node"),
        ):
            tab.section(section)
            page.wait_for_selector(f"main:has(h1:text('{section}')):has(table) {figure}")
            if section == "Windows":
                wait_for(lambda: tab.inked("windows", "blue"))
            assert tab.cut_off() == []
        assert tab.errors == []
    assert demo.stop() == 0
