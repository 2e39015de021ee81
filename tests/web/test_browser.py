"""The dashboard in a real Chromium. The tests share one browser and one installation."""

import csv
import io
import re
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from models.times import format_time, now_ms
from tests.rules.unusual.series import sampled, wave
from tests.support import free_port, wait_for
from tests.support.nginx import Nginx
from tests.web.browser import PHONE, ZONE, new_browser, tab_of
from tests.web.depot import PROXY_NAME, SENSORS, new_depot, reading, van
from tests.web.rig import MARKUP, get

SECOND, MINUTE, HOUR, DAY = 1000, 60_000, 3_600_000, 86_400_000
OTHER_NAME = "other.test"
RAW_UTC = re.compile(r"\dT\d\d:\d\d")


@pytest.fixture(scope="module")
def depot(kafka, tmp_path_factory):
    with new_depot(kafka, tmp_path_factory.mktemp("depot")) as started:
        yield started


@pytest.fixture(scope="module")
def browser(chromium):
    names = "--host-resolver-rules=MAP *.test 127.0.0.1"
    with new_browser(chromium, names, "--no-proxy-server") as started:
        yield started


@pytest.fixture
def tab(browser, depot):
    with tab_of(browser, depot.site) as opened:
        yield opened
        assert opened.errors == []


def local(ms):
    return datetime.fromtimestamp(ms / 1000, ZoneInfo(ZONE)).strftime("%Y-%m-%dT%H:%M")


def rows(page, card):
    return page.locator(f"{card} tbody tr")


def test_an_operator_handles_an_alert_by_keyboard_and_a_devices_text_stays_text(tab, depot):
    page = tab.open("alerts", query="label=site%3Dfirst")
    expect(tab.light).to_have_text("Live")
    start, temps = now_ms() - 9 * SECOND, enumerate([3, 4, 6, 9])
    fix = {"site": "first", "lat": 51, "lon": -1, "gear": 1}
    depot.send(*(van(MARKUP, temp, start + n * SECOND, **fix) for n, temp in temps))
    row = rows(page, "#firing")
    expect(row).to_contain_text(f"{MARKUP} is at 9.0 C")
    assert tab.requests.count(depot.site) == 1

    row.get_by_role("button", name="Acknowledge").press("Enter")
    page.keyboard.type("Ana")
    page.keyboard.press("Tab")
    page.keyboard.insert_text(MARKUP)
    page.keyboard.press("Enter")
    expect(row).to_contain_text("Acknowledged by Ana")
    expect(row.locator(":focus")).to_have_count(1)  # Though the button has gone.

    row.locator(".headline").press("Enter")
    expect(page.locator(".timeline")).to_contain_text(f"Ana: {MARKUP}")
    tab.expect_chart("temp", {"temp": [3, 4, 6, 9], "limit 8": [8] * 4, "clears at 7": [7] * 4})

    page.locator(".subject a").last.click()
    expect(page.locator("h1")).to_have_text(MARKUP)
    page.locator(".dot").hover()
    expect(page.locator(".leaflet-tooltip")).to_have_text(f"{MARKUP}: critical")
    assert page.locator("main img").count() == 0
    assert all(url.startswith(depot.site) for url in tab.requests)


def test_any_period_of_a_device_is_shown_by_its_own_times_behind_others_traffic(tab, depot):
    """36 hours are uploaded at once, with a gap, and then others send far more."""
    end = now_ms() // MINUTE * MINUTE - 5 * MINUTE
    times = [end - n * 10 * MINUTE for n in reversed(range(218)) if not 100 <= n < 130]
    depot.send(*(van("logger", 2 + n % 5 / 8, time) for n, time in enumerate(times)))
    depot.send(*(reading("door", f"busy{n % 50}", open=False) for n in range(10_000)))
    depot.readings("van", "logger", len(times))
    depot.readings("door", "busy0", 200)
    page = tab.open("devices", "van", "logger", query="span=2d")
    line = tab.plotted("temp", lambda lines: len(lines["temp"]) > len(times))["temp"]
    assert (line.count(None), len(line)) == (1, len(times) + 1)

    page.get_by_label("Period").select_option("1h")
    tab.plotted("temp", lambda lines: len(lines["temp"]) == 6)
    expect(rows(page, "#records")).to_have_count(6)
    tab.press("Earlier")
    expect(rows(page, "#records").locator("time").first).to_have_attribute(
        "datetime", format_time(times[-7])
    )

    tab.press("Choose dates")
    page.get_by_label("From").fill(local(times[0]))
    page.get_by_label("To", exact=True).fill(local(times[40]))
    tab.press("Show")
    tab.plotted("temp", lambda lines: len(lines["temp"]) == 40)
    saved = list(csv.DictReader(io.StringIO(tab.download("#records"))))
    assert [float(row["temp"]) for row in saved] == [2 + n % 5 / 8 for n in range(40)]

    box = tab.chart("temp").bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.75, box["y"] + 50)
    page.mouse.up()
    zoomed = tab.plotted("temp", lambda lines: 9 <= len(lines["temp"]) <= 12)
    page.reload()
    tab.expect_chart("temp", zoomed)
    page.go_back()
    tab.plotted("temp", lambda lines: len(lines["temp"]) == 40)


def test_a_device_shows_its_newest_reading_with_every_digit_and_a_track_of_good_fixes(tab, depot):
    now, sim = now_ms(), 8944500102198304826
    fixes = [(51.0, -1.0), (999, 999), (51.02, -0.95), (51.05, -0.89)]
    depot.send(
        *(
            van("exact", 8.004 if n == 3 else 5, now - (3 - n) * SECOND, sim=sim, lat=lat, lon=lon)
            for n, (lat, lon) in enumerate(fixes)
        ),
        van("exact", 1, now - 4 * SECOND, sim=1, lat=51.03, lon=-1.03),  # It was queued.
    )
    depot.readings("van", "exact", 5)
    page = tab.open("devices", "van", "exact")
    expect(rows(page, "#records")).to_have_count(5)
    expect(page.locator(".facts").first).to_contain_text(
        f"temp8.004gear\N{EN DASH}sim{sim}lat51.05"
    )

    expect(page.locator(".zone-name")).to_have_text(["North yard", MARKUP])
    assert len(re.findall("[ML]", page.locator("path.track").get_attribute("d"))) == 4
    expect(page.locator(".dot.critical")).to_have_count(1)
    expect(page.locator(".device-name")).to_have_text("exact")

    page.locator("#firing .headline").click()
    expect(page.locator("#explanation tr", has_text="temp").nth(1)).to_contain_text("8.004")
    tab.open("devices", "van", query="q=exact")
    expect(rows(page, "main")).to_contain_text(re.compile(f"critical.*8.004.*{sim}"))


def test_a_devices_page_has_its_open_alert_and_none_of_another_feeds(tab, depot):
    start = now_ms() - 10 * SECOND
    depot.send(
        *(van("twin", 9, start + n * SECOND, gear=-n) for n in range(7)),
        reading("door", "twin", open=True),
    )
    depot.alerts(8, key="twin")
    page = tab.open("devices", "van", "twin")
    expect(page.locator("#firing td.rule")).to_have_text(["too_warm"])
    expect(page.locator("#past header")).to_contain_text("6 in this period")
    tab.open("devices", "door", "twin")
    expect(page.locator("#firing td.rule")).to_have_text(["ajar"])
    tab.open("devices", "door", query="q=twin")
    expect(page.locator("th")).to_have_text(["Key", "Last reading", "kind", "open", *SENSORS])


def test_a_devices_chart_shades_every_alert_of_the_period_and_not_one_page_of_them(tab, depot):
    """Each of twelve alerts lasts for two minutes. Only the first reading has a serial number."""
    start = now_ms() - 49 * MINUTE
    times = enumerate(start + n * 2 * MINUTE for n in range(24))
    depot.send(*(van("flaps", 3 if n % 2 else 9, t, sim=None if n else 7) for n, t in times))
    depot.alerts(12, key="flaps", state="resolved")
    page = tab.open("devices", "van", "flaps", query="span=1h")
    tab.plotted("temp")
    wait_for(lambda: 0.35 < tab.shaded("temp") < 0.45, "two fifths of the hour to be shaded")
    expect(page.locator("#charts h2")).to_have_text(["temp"])


def test_the_map_shows_alerts_at_every_zoom_and_covers_no_count(tab, depot):
    """600 of 1,600 have an alert, all in the south. It is the map of a derived feed."""
    fleet = [(n, 40 + n // 40 / 20, n % 40 / 15) for n in range(1_600)]
    depot.send(
        *(van(f"map{n}", 9 * (n < 600), site="map", gear=1, lat=y, lon=x) for n, y, x in fleet)
    )
    depot.alerts(600, label="site=map")
    wait_for(lambda: get(depot.rig.web, "/api/devices/moving?q=map")["total"] == len(fleet))
    page = tab.open("devices", "moving", query="q=map")
    expect(page.locator(".cluster.critical").first).to_be_visible()
    clusters = page.locator(".cluster").evaluate_all(
        "all => all.map(it => [it.title, it.className, it.getBoundingClientRect().toJSON()])"
    )
    counts = [[*map(int, re.findall(r"\d+", title)), 0] for title, _, _ in clusters]
    assert sum(it[0] for it in counts) + page.locator(".dot").count() == 1_600
    assert sum(it[1] for it in counts) + page.locator(".dot.critical").count() == 600
    assert [it[1] > 0 for it in counts] == ["critical" in kind for _, kind, _ in clusters]
    boxes = [box for _, _, box in clusters]
    for n, a in enumerate(boxes):
        assert all(abs(complex(a["x"] - b["x"], a["y"] - b["y"])) >= a["width"] for b in boxes[:n])

    page.locator(".cluster.critical").first.click()
    expect(page.locator(".cluster")).to_have_count(0)
    dots = page.locator(".dot.critical").count()
    page.locator("td.key a").first.click()
    expect(page.locator("h1")).to_have_text("map0")
    page.go_back()
    expect(page.locator(".dot.critical")).to_have_count(dots)


def test_a_storm_is_found_by_its_label_and_handled_at_once(tab, depot):
    depot.send(*(van(f"storm{n}", 9, site="Hull Docks" if n < 45 else "York") for n in range(50)))
    depot.alerts(50, q="storm")
    page = tab.open("alerts")
    total = page.locator("#firing header .note")
    for text, found in (("hull docks ", "45"), ("storm7 is at 9.0", "1"), ("storm", "50")):
        page.get_by_label("Search alerts").fill(text)
        expect(total).to_have_text(found)
    page.get_by_label("Grouping").select_option("label:site")
    page.get_by_role("link", name="Hull Docks", exact=True).click()
    expect(rows(page, "#firing")).to_have_count(20)

    boxes = rows(page, "#firing").get_by_role("checkbox")
    boxes.nth(0).click()
    boxes.nth(2).click(modifiers=["Shift"])
    depot.send(van("storm50", 9, site="Hull Docks"))
    depot.alerts(key="storm50")
    tab.refresh()
    expect(total).to_have_text("46")
    checked = page.locator("#firing tbody input")
    assert checked.evaluate_all("all => all.slice(0, 5).map(it => it.checked)") == [0, 1, 1, 1, 0]
    expect(boxes.nth(3)).to_be_focused()
    tab.press("Mute selected")
    tab.sign("Ana")
    depot.alerts(3, q="storm", handled="true")

    tab.press("Select all 46")
    with page.expect_response(re.compile("limit=1000")):
        tab.press("Acknowledge selected")
    depot.send(van("storm51", 9, site="Hull Docks"))  # She has not seen this one.
    depot.alerts(key="storm51")
    tab.sign("Bob", "power cut")
    expect(page.locator("#toasts")).to_have_text("Acknowledged 46 alerts.")
    depot.alerts(6, q="storm", handled="false")

    page.locator("#mutes tr", has_text="and 2 more").get_by_role("button", name="Unmute").click()
    expect(page.get_by_role("dialog")).to_contain_text("3 open alerts will notify again.")
    tab.sign("Cy")
    assert [it for it in depot.alerts(52, q="storm") if it["mute"]] == []

    page.get_by_label("Period").select_option("yesterday")
    expect(page.locator("#firing")).to_contain_text("None match")


def test_back_returns_to_the_same_page_of_a_list_with_its_filters_and_scroll(tab, depot):
    depot.send(*(van(f"back{n}", 9, site="back") for n in range(45)))
    depot.alerts(45, label="site=back")
    page = tab.open("alerts", query="q=back&severity=critical")
    page.locator("#firing").get_by_role("button", name="Next").click()
    expect(page.locator("#firing .pager")).to_contain_text("Page 2 of 3")
    keys, last = page.locator("#firing td.key"), page.locator("#firing .headline").last
    expect(page.locator("main[aria-busy]")).to_have_count(0)
    shown = keys.all_inner_texts()
    last.scroll_into_view_if_needed()
    scrolled = page.evaluate("scrollY")
    last.click()
    expect(page.locator(".timeline")).to_be_visible()
    page.go_back()
    expect(keys).to_have_text(shown)
    assert page.evaluate("scrollY") == scrolled > 0
    last.click()
    page.locator(".trail a").click()
    expect(keys).to_have_text(shown)
    expect(page.get_by_label("Search alerts")).to_have_value("back")


def test_a_mute_is_planned_for_a_healthy_site_and_an_unmute_says_what_it_lifts(tab, depot):
    depot.post("mutes", rule="ajar", key="healthy*", by="Of another feed")
    depot.send(van("healthy*", 3), *(van(f"lift{n}", 9, site="lift") for n in range(9)))
    alert, *_ = depot.alerts(9, label="site=lift")
    page = tab.open("devices", "van", "healthy*")
    expect(page.locator(".facts").first).to_contain_text("healthy*")
    tab.press("Plan a mute")
    page.get_by_label("Starts", exact=False).first.select_option("time")
    page.get_by_label("Starts: At a time").fill(local(start := now_ms() // HOUR * HOUR + DAY))
    tab.sign("Ana", "new compressor")
    expect(rows(page, "#mutes")).to_have_text([re.compile("planned.*Ananew compressor")])
    [planned] = get(depot.rig.web, "/api/mutes?feed=van&key=healthy*")["items"]
    expected = (False, format_time(start), format_time(start + 2 * HOUR))
    assert (planned["wildcard"], planned["from"], planned["until"]) == expected

    tab.open("alerts")
    expect(page.locator("#mutes tr", has_text="Every rule on healthy*")).to_contain_text("planned")
    tab.press("Plan a mute")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("To mute everything, give * as the key")
    page.get_by_label("With the value").fill("lift")
    expect(page.get_by_role("dialog")).to_contain_text("This covers 9 open alerts now")
    tab.sign("Ana")
    depot.post("mutes", key=f"lift{(int(alert['key'][4:]) + 1) % 9}", by="Bob")

    tab.open("alerts", alert["id"])
    expect(page.locator(".heading")).to_contain_text("Muted by Ana")
    tab.press("Unmute")
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("8 open alerts will notify again. Other mutes still cover 1.")
    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name="Unmute")).to_be_focused()
    depot.alerts(9, label="site=lift", handled="true")
    tab.press("Unmute")
    tab.sign("Cy", "done early")
    expect(page.locator(".timeline")).to_contain_text("Unmuted by Cy: done early")
    depot.alerts(1, label="site=lift", handled="true")


def test_the_morning_after_says_who_handled_what_even_once_that_has_ended(tab, depot):
    night = now_ms() - 3 * HOUR
    depot.send(*(van(key, 9, night, site="night") for key in ("acked", "missed", "twice")))
    ids = {alert["key"]: alert["id"] for alert in depot.alerts(3, label="site=night")}
    depot.post(f"alerts/{ids['acked']}/ack", by="Ana", until="1s")
    depot.post(f"alerts/{ids['twice']}/ack", by="Bob")
    depot.post(f"alerts/{ids['twice']}/ack", by="Cy")
    depot.send(van("missed", 3, night + HOUR, site="night"))
    depot.alerts(1, key="missed", state="resolved")
    depot.post("mutes", key="missed", by="Late")

    page = tab.open("review", query="label=site%3Dnight")
    expect(page.locator(".stat b")).to_have_text(["3", "1", "2", "2"])
    expect(rows(page, "#unhandled")).to_contain_text(["missed is at 9.0 C"])
    handled = rows(page, "#handled")
    expect(handled.filter(has_text="twice")).to_contain_text("Acknowledged by Bob and Cy")
    expect(handled.filter(has_text="acked")).to_contain_text("Was acknowledged by Ana")
    assert [r["key"] for r in csv.DictReader(io.StringIO(tab.download("#unhandled")))] == ["missed"]

    page.locator("#unhandled .headline").click()
    cards = page.locator(".card:has(h2:text-is('Values'))")
    expect(cards).to_contain_text(["when it firedtemp9", "when it resolvedtemp3"])
    expect(page.locator("main")).to_contain_text("Nobody has acknowledged or muted it.")
    tab.open("alerts", ids["acked"])
    expect(page.locator(".timeline")).to_contain_text("Acknowledged by Ana until")
    expect(page.locator("#explanation .prose").first).to_contain_text("fired")
    assert not RAW_UTC.search(page.locator("main").inner_text())


def test_a_rules_page_says_why_it_is_not_firing_for_a_key(tab, depot):
    depot.send(van("cool", 7.5), van(" queued ", 1), van(" queued ", 30, now_ms() - SECOND))
    depot.send(van("hot", 30))
    depot.post("mutes", rule="too_warm", key="spare", by="Dee")
    [alert] = depot.alerts(key="hot")
    depot.readings("van", "cool", 1)
    page = tab.open("rules")
    expect(page.locator("tr", has_text="hourly")).to_contain_text("rows only")
    page.get_by_role("link", name="too_warm").click()
    expect(page.locator("pre")).to_contain_text("when: temp > 8")
    expect(page.locator("#mutes")).to_contain_text("too_warm on spare")
    page.get_by_label("Key", exact=True).fill("cool")
    tab.press("Explain")
    expect(page.locator("#explanation")).to_contain_text(re.compile("not firing.*temp > 8.*7.5"))
    assert tab.plotted("temp")["limit 8"] == [8]
    assert tab.inked("temp", "red") > 0.4  # One reading's limit goes right across.
    page.get_by_label("Key", exact=True).fill("hot")
    tab.press("Explain")
    page.get_by_role("link", name="see its alert").click()
    expect(page).to_have_url(re.compile(alert["id"]))

    depot.readings("van", " queued ", 2)
    tab.open("rules", "too_warm", query="key=%20queued%20&span=36h")
    expect(page.locator("#explanation")).to_contain_text("came after a newer one, and so was late")
    expect(page.get_by_label("Period").locator(":checked")).to_have_text("Last 36h")
    tab.press("Explain")
    assert "key=+queued+" in page.url


def test_a_window_alert_shows_what_was_compared_and_no_line_through_a_gap(tab, depot):
    start = now_ms() - 40 * MINUTE
    minutes = [*range(8), *range(30, 38)]
    depot.send(*(reading("meter", "gap", start + n * MINUTE, kw=400 + n) for n in minutes))
    depot.send(reading("meter", "gap", start + 38 * MINUTE, kw=950))
    [alert] = depot.alerts(key="gap", rule="surge")
    page = tab.open("alerts", alert["id"], query="span=1h")
    lines = tab.plotted("top", lambda lines: 950 in lines["top"])
    assert set(lines["limit 900"]) == {900, None}
    assert lines["top"].count(None) == 1
    assert tab.inked("top", "blue") < 0.35
    expect(page.locator(".card:has(h2:text-is('Readings')) th")).to_contain_text(["kw"])


def test_a_pattern_shows_the_limit_that_decided_it(tab, depot):
    start = now_ms() - 9 * SECOND
    levels = enumerate([50, 63, 66, 82, 70])
    depot.send(*(reading("meter", "leap", start + n * SECOND, kw=kw) for n, kw in levels))
    [alert] = depot.alerts(key="leap", rule="leap")
    tab.open("alerts", alert["id"])
    assert list(tab.plotted("kw")) == ["kw", "limit low.kw + 10 = 73", "broken at 40"]


def test_the_band_of_an_unusual_alert_is_drawn_and_a_failed_explanation_is_retried(tab, depot):
    start, series = now_ms() - 4 * DAY, sampled(wave, 4, 600)
    spike = series[-20][0]
    depot.send(
        *(reading("boiler", "b", start + t * 1000, c=v + 15 * (t == spike)) for t, v in series)
    )
    [alert] = depot.alerts(rule="odd")
    depot.readings("boiler", "b", len(series))
    tab.page.clock.install()
    tab.page.route("**/explanation", lambda it: it.fulfill(status=503, json={"error": "busy"}))
    page = tab.open("alerts", alert["id"])
    expect(page.locator("#explanation")).to_contain_text("Not available: busy")
    lines = tab.plotted("c")
    assert lines["high"] == [alert["values"]["high"]] * 2
    assert max(lines["c"]) == alert["values"]["value"]

    page.unroute("**/explanation")
    page.clock.fast_forward(5 * SECOND)
    expect(page.locator("#explanation")).to_contain_text("c spiked to")
    lines = tab.plotted("c", lambda lines: "expected" in lines)
    assert len(lines["low"]) == len(lines["high"]) > 90
    assert max(lines["expected"]) - min(lines["expected"]) > 5


def test_windows_go_back_past_200_rows_and_old_ones_do_not_outrank_current_ones(tab, depot):
    now = now_ms()
    depot.send(
        *(reading("meter", "w-long", now - n * HOUR, kw=n % 7) for n in reversed(range(250))),
        reading("meter", "w-old", now - 9 * DAY, kw=400),
        reading("meter", "w-now", now, kw=20),
    )
    depot.readings("meter", "w-now", 1)
    page = tab.open("windows", "surge", query="q=w-&sort=values.top&order=desc")
    expect(page.locator("td.key")).to_have_text(["w-now", "w-long", "w-old"])
    tab.open("windows", "hourly", "w-long")
    page.get_by_label("Period").select_option("30d")
    tab.plotted("mean_kw", lambda lines: len(lines["mean_kw"]) == 250)
    expect(page.locator("#records .pager")).to_contain_text("Page 1 of 13")
    assert len(tab.download("#records").splitlines()) == 251


def test_odd_keys_open_and_a_retired_one_leaves_the_windows(tab, depot):
    emoji, keys = "🧊" * 700, ("..", "a//b/../c?d#e%2F", "🧊" * 700)
    depot.send(*(reading("meter", key, kw=n + 1) for n, key in enumerate(keys)))
    wait_for(lambda: get(depot.rig.web, "/api/windows/hourly?q=%F0%9F%A7%8A")["total"])
    for n, key in enumerate(keys):
        page = tab.open("windows", "hourly", key)
        tab.expect_chart("mean_kw", {"mean_kw": [n + 1]})
    page.get_by_role("link", name="Device", exact=True).click()
    expect(page.locator(".facts").first).to_contain_text("kw3")
    assert emoji in tab.download("#records")

    tab.open("windows", "hourly", query="q=🧊")
    assert list(tab.plotted("windows").values()) == [[3]]
    assert depot.rig.run("retire", emoji).returncode == 0
    tab.refresh()
    expect(page.locator("#keys")).to_contain_text("No key matches")


def test_nothing_falls_off_a_phone_however_long_the_names(tab, depot):
    key = "a_very_long_name_" * 12
    depot.send(van(key, 9, site=key, lat=51, lon=-1), reading("meter", key, kw=1))
    [alert] = depot.alerts(key=key)
    depot.post(f"alerts/{alert['id']}/ack", by=key[:150])
    depot.post("mutes", key=key, by=key[:150], why=key)
    tab.page.set_viewport_size(PHONE)
    tab.page.emulate_media(color_scheme="dark")
    pages = [
        ("alerts", alert["id"]),
        ("review",),
        ("devices", "van"),
        ("devices", "van", key),
        ("windows", "hourly"),
        ("windows", "hourly", key),
        ("rules",),
        ("rules", "too_warm"),
        ("pipeline",),
        ("alerts",),
    ]
    for names in pages:
        page = tab.open(*names, query=f"key={key}" * (names[0] in ("alerts", "review", "rules")))
        expect(page.locator("main:not([aria-busy]):not(:has(.loading)) .card").last).to_be_visible()
        assert tab.cut_off() == [], names
    expect(page.locator("#firing .headline")).to_have_text(f"{key[:59]}… is at 9.0 C")
    rows(page, "#firing").get_by_role("checkbox").click()
    tab.press("Plan a mute")
    assert tab.cut_off() == []


def test_a_loading_store_shows_its_progress_and_an_old_answer_is_not_live(tab, depot):
    refusal = {"error": "still reading (40%); try again in a moment", "progress": 0.4}
    tab.page.route("**/api/rules", lambda route: route.fulfill(status=503, json=refusal))
    page = tab.open("rules")
    expect(tab.notices).to_have_text("Reading what is stored: 40%")
    expect(tab.light).to_have_text("Loading")
    page.route("**/api/charts/**", lambda route: route.fulfill(status=503, json=refusal))
    tab.open("rules", "too_warm", query="key=any")
    expect(page.get_by_text("Loading… 40%")).to_be_visible()
    tab.open("rules")
    rules = get(depot.rig.web, "/api/rules")
    page.route("**/api/rules", lambda route: route.fulfill(json=rules, headers={"Age": "12"}))
    tab.refresh()
    expect(tab.notices).to_contain_text("may be 12s old")
    expect(tab.light).to_have_text("Behind")
    expect(rows(page, "main")).to_have_count(len(rules["items"]))
    page.route("**/api/rules", lambda route: route.fulfill(json={"items": [{}]}))
    tab.refresh()
    expect(tab.notices).to_contain_text("could not be drawn")
    expect(tab.light).to_have_text("Not updating")
    tab.errors.clear()


def test_a_wrong_address_says_so_and_does_not_seem_to_be_loading(tab):
    for names, query, said in (
        (["alerts", "gone"], "", "Not found"),
        (["devices", "van"], "sort=x", "cannot sort"),
        (["devices", "van", "nobody"], "", "has no device"),
        (["review"], "from=noon", "period has no start"),
        (["review"], "span=long", "Write it like 90m"),
    ):
        page = tab.open(*names, query=query)
        expect(tab.notices).to_contain_text(said)
        expect(page.get_by_text("Loading…")).to_be_hidden()
        expect(tab.light).to_have_text("Live")


@pytest.mark.parametrize(
    ("name", "location", "directives"),
    [
        ("localhost", "/", "proxy_pass http://WEB;"),
        (PROXY_NAME, "/", "proxy_pass http://WEB; proxy_set_header Host $host;"),
        (PROXY_NAME, "/fleet/", "proxy_pass http://WEB/;"),
        ("127.0.0.1", "/fleet", "proxy_pass http://WEB/; proxy_set_header Host $host;"),
    ],
)
def test_it_works_behind_nginx(tab, depot, tmp_path, name, location, directives):
    key = f"a//b {tmp_path.name}"
    depot.send(van(key, 9))
    block = f"location {location} {{ {directives.replace('WEB', depot.rig.web)} }}"
    with Nginx(tmp_path, block) as nginx:
        tab.site = f"http://{name}:{nginx.port}{location.rstrip('/')}"
        depot.alerts(key=key)
        page = tab.open("devices", "van", key)
        tab.press("Acknowledge")
        tab.sign("Ana")
        expect(page.locator("#firing")).to_contain_text("Acknowledged by Ana")
        expect(page.locator("#trouble")).not_to_contain_text("web.hosts")
        page.goto("about:blank")
    # Before it has added the last slash, the browser looks for the files in the wrong place.
    tab.errors = [
        it for it in tab.errors if location != "/fleet" or f"{nginx.port}/static" not in it
    ]


def test_behind_a_proxy_that_is_not_set_up_the_page_says_what_to_set(browser, depot, tmp_path):
    depot.send(van("guarded", 9))
    [alert] = depot.alerts(key="guarded")
    web = depot.rig.web
    with (
        Nginx(
            tmp_path,
            f"location /default/ {{ proxy_pass http://{web}/; }}",
            f"location /host/ {{ proxy_pass http://{web}/; proxy_set_header Host $host; }}",
            f"location /kept/ {{ proxy_pass http://{web}; }}",
            "location /else { default_type text/html; return 200 'another site'; }",
        ) as nginx,
        tab_of(browser, f"http://{OTHER_NAME}:{nginx.port}/default/") as tab,
    ):
        page, remedy = tab.open("alerts", alert["id"]), f"add {OTHER_NAME} to web.hosts"
        expect(page.locator("#trouble")).to_contain_text(remedy)
        tab.press("Acknowledge")
        page.get_by_label("Your name").fill("Ana")
        page.keyboard.press("Enter")
        expect(page.get_by_role("dialog")).to_contain_text(remedy)
        for path, said in (("host", remedy), ("kept", "must take that path off")):
            page.goto(f"http://{OTHER_NAME}:{nginx.port}/{path}/")
            expect(page.locator("body")).to_contain_text(said)

        # Nor can a page on another port of the same machine write, with our header or without.
        page.goto(f"http://127.0.0.1:{nginx.port}/else")
        write = """([url, options]) =>
          fetch(url, { method: "POST", body: '{"by": "x"}', ...options }).catch(() => null)"""
        for options in ({"mode": "no-cors"}, {"headers": {"Headwater-Page": "1"}}):
            page.evaluate(write, [f"{depot.site}api/alerts/{alert['id']}/ack", options])
    assert depot.alerts(key="guarded")[0]["ack"] is None


def test_a_fleet_of_edges_is_summed_up_and_every_problem_is_listed(tab, depot):
    status = wait_for(lambda: (it := get(depot.rig.web, "/api/status"))["edges"] and it)
    changes = [
        {"edge": f"shop-{n:03}", "via": [f"hub-{n % 3}"], "version": f"0.{1 + (n < 480)}.0"}
        | ({"state": "silent", "silent": True} if n % 40 == 7 else {})
        for n in range(500)
    ]
    silent = [{"kind": "edge_overdue", "name": "", "text": f"late {n}"} for n in range(13)]
    edges = [status["edges"][0] | change for change in changes]
    late = {"late/ajar": 2, "late/too_warm": 7, "late/shifted": 7}
    status |= {"edges": edges, "warnings": silent, "light": "warning", "counts": late}
    tab.page.route("**/api/status*", lambda route: route.fulfill(json=status))
    page = tab.open("pipeline")
    expect(page.locator(".stat", has_text="Late")).to_have_text("Late7readings, for too_warm")
    page.get_by_text("and 12 more of this kind").click()
    expect(page.locator("#problems li:visible")).to_have_text([f"late {n}" for n in range(1, 13)])
    expect(page.locator(".facets")).to_contain_text(re.compile("live487silent13.*0.2.04800.1.020"))
    expect(rows(page, "#edges").first).to_contain_text("shop-007silent")
    page.locator(".facets").get_by_text("0.1.0").click()
    page.locator(".facets").get_by_text("hub-1").click()
    expect(page.locator("#edges header")).to_contain_text("7 of 500")
    page.get_by_role("link", name="shop-487").click()
    expect(page.locator(".vitals")).to_contain_text(re.compile("Relayhub-1.*Version0.1.0"))


def test_dead_letters_and_what_a_sink_owes_are_shown_under_a_light_that_is_not_green(tab, depot):
    page = tab.open("alerts")
    expect(tab.light).to_have_text("Live")
    depot.receiver.answer = lambda request: 503
    depot.send(*(reading("door", "owed", open=False) for _ in range(223)))
    depot.send(*[f"{MARKUP} is no JSON"] * 25, '{"kind": "van", "temp": 1}')
    wait_for(lambda: get(depot.rig.web, "/api/status")["sinks"]["erp"]["owed"] == 223)
    tab.refresh()
    expect(tab.light).to_have_text("Needs attention")
    page.locator("#trouble a").click()
    expect(page.locator("#sinks td.number").first).to_have_text("223")
    expect(page.locator("#sinks td.number").nth(1)).to_have_text(re.compile(r"\ds"))

    page.get_by_role("link", name="Dead letters").first.click()
    expect(page.locator("#trouble a")).to_be_visible()
    depot.receiver.answer = lambda request: 200
    garbage = page.locator(".card", has_text="25 letters from 1 sender")
    expect(garbage.locator("summary")).to_contain_text("127.0.0.1through depot")
    expect(garbage.locator("pre").first).to_have_text(f"{MARKUP} is no JSON")
    expect(page.locator(".card", has_text="feed van").last).to_contain_text('"temp": 1')
    assert page.locator("main img").count() == 0


def test_an_edit_reaches_an_open_page_and_leaves_an_old_alert_its_old_limit(tab, depot):
    now = now_ms()
    depot.send(*(reading("meter", "edited", now - ago, kw=kw) for ago, kw in ((9, 600), (5, 10))))
    [alert] = depot.alerts(key="edited", state="resolved")
    page = tab.open("windows", "hourly", query="q=edited")
    expect(page.locator("th")).to_contain_text(["mean_kw", "n"])
    depot.edit("kw > 500", "kw > 700")
    depot.edit("mean_kw: mean(kw)", "peak_kw: max(kw)")
    expect(page.locator("th")).to_contain_text(["peak_kw", "n"])
    expect(page.locator("td.number").first).to_have_text(re.compile("^(600|10)$"))

    tab.open("alerts", alert["id"])
    tab.expect_chart("kw", {"kw": [600, 10], "limit 500": [500, 500]})
    expect(page.locator(".card:has(pre)")).to_contain_text(
        re.compile("edited since.*kw > 500", re.S)
    )


def test_the_light_is_not_green_while_the_serving_worker_is_paused(tab, depot):
    page = tab.open("pipeline")
    expect(tab.light).to_have_text("Live")
    expect(page.locator("#edges")).to_contain_text("listening")
    expect(page.locator(".flow .node")).to_have_count(15)
    depot.worker.pause()
    try:
        tab.refresh()
        # Sooner than a request is given up, which is what used to end the green light.
        expect(tab.light).to_have_text("Not updating", timeout=25 * SECOND)
        expect(tab.notices).to_contain_text("has not answered for")
        assert page.title().startswith("(?) ")
    finally:
        depot.worker.resume()


def test_a_hidden_tab_counts_alerts_in_its_title_and_a_lost_worker_is_tried_again(tab, depot):
    page = tab.page

    def title_starts(text):
        page.clock.fast_forward(30 * SECOND)
        return page.title().startswith(text)

    page.clock.install()
    depot.send(van("hidden", 1))
    tab.open("devices", "van", "hidden")
    expect(page.locator(".facts").first).to_contain_text("temp1")
    page.evaluate("Object.defineProperty(document, 'hidden', { value: true, configurable: true })")
    depot.send(van("hidden", 9))
    depot.alerts(key="hidden")
    open_now = "/api/alerts?state=firing&limit=1"
    wait_for(lambda: title_starts(f"({get(depot.rig.web, open_now)['total']}) hidden"))
    page.route("**/api/**", lambda route: route.abort())
    wait_for(lambda: title_starts("(?) hidden"))

    page.evaluate("delete document.hidden; document.dispatchEvent(new Event('visibilitychange'))")
    expect(tab.notices).to_contain_text("does not answer. Trying again.")
    page.unroute_all()
    expect(page.locator(".facts").first).to_contain_text("temp9")
    expect(tab.notices).to_be_empty()


def test_a_second_worker_shows_the_fleet_and_is_missed_as_is_a_killed_edge(browser, tab, depot):
    """That worker has a token and tiles. This test is the last, as it leaves no edge."""
    depot.send(van("tiled", 1, lat=-17, lon=179.9), van("tiled2", 1, lat=-17, lon=-179.9))
    web, tiles = f"127.0.0.1:{free_port()}", f"http://{depot.receiver.address}"
    worker = depot.another_worker(
        listen=web, token="s3cret", tiles=tiles + "/{z}/{x}/{y}.svg", tiles_credit=MARKUP
    )
    square = b'<svg xmlns="http://www.w3.org/2000/svg" width="256" height="256"/>'
    depot.receiver.answer = lambda request: (200, {"Content-Type": "image/svg+xml"}, square)
    login = {"username": "ana", "password": "s3cret"}
    with tab_of(browser, f"http://{web}/", http_credentials=login) as other:
        page = other.open("devices", "van", query="q=tiled")
        expect(page.locator("img.leaflet-tile").first).to_have_js_property("naturalWidth", 256)
        expect(page.locator(".credit")).to_have_text(MARKUP)
        # They lie on the two sides of the date line, and are shown together.
        with page.expect_request(re.compile(r"/api/map/van.*west=179.*east=-179")):
            other.press("Zoom in")
        assert other.errors == []
        assert all(url.startswith((other.site, tiles)) for url in other.requests)
    worker.kill()
    depot.rig.edge.kill()
    wait_for(lambda: get(depot.rig.web, "/api/status")["light"] != "ok")
    page = tab.open("rules")
    expect(tab.light).to_have_text("Needs attention")
    page.locator("#trouble a").click()
    expect(page.locator("#problems")).to_contain_text("edge depot has sent nothing since")
    expect(page.locator("#edges tbody tr").last).to_contain_text("unknown0/s")
    expect(page.locator("#problems")).to_contain_text("has not reported since")
    assert not RAW_UTC.search(page.locator("main").inner_text())
