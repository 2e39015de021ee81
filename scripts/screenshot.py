"""Takes docs/dashboard.png from the demo: `python scripts/screenshot.py`."""

import shutil
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

from app.demo.local.ports import LOOPBACK, free_port

PICTURE = Path(__file__).parents[1] / "docs" / "dashboard.png"
PATIENCE_MS = 300_000
AFTERMATH_MS = 30_000  # So that the chart goes on past the alert's end.


def main() -> None:
    port = free_port()
    command = [sys.executable, "-m", "app", "demo", "--port", str(port)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as demo:
        try:
            for line in demo.stderr or ():
                print(line, end="", file=sys.stderr)
                if "The demo is ready" in line:
                    photograph(f"http://{LOOPBACK}:{port}/")
                    return
            sys.exit("the demo did not start")
        finally:
            demo.terminate()
            demo.communicate()


def photograph(site: str) -> None:
    """The page of a speeding alert that has come and gone."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1360, "height": 860}, device_scale_factor=1.5)
        page.goto(f"{site}#/alerts?rule=too_fast")
        page.set_default_timeout(PATIENCE_MS)
        page.locator("#firing .headline").first.click()
        page.mouse.move(0, 0)
        page.wait_for_selector(".timeline .good")
        page.wait_for_timeout(AFTERMATH_MS)
        page.screenshot(path=PICTURE)


if __name__ == "__main__":
    main()
