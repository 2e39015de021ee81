"""Takes docs/dashboard.png from the demo: `python scripts/screenshot.py`."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from app.local.ports import LOOPBACK, free_port

PICTURE = Path(__file__).parents[1] / "docs" / "dashboard.png"
HISTORY_S = 300  # For the charts to fill.


def main() -> None:
    port = free_port()
    command = [sys.executable, "-m", "app", "demo", "--port", str(port)]
    with subprocess.Popen(command) as demo:
        try:
            time.sleep(HISTORY_S)
            photograph(f"http://{LOOPBACK}:{port}/")
        finally:
            demo.terminate()


def photograph(site: str) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1360, "height": 800}, device_scale_factor=1.5)
        page.goto(site)
        page.wait_for_selector("table.alerts")
        page.wait_for_load_state("networkidle")
        page.screenshot(path=PICTURE)


if __name__ == "__main__":
    main()
