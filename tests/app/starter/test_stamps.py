"""`init` reads the right stamps, or says that it could not."""

import json

import pytest

from tests.app.starter.test_devices import local
from tests.app.starter.written import EPOCH, START, at, headwater, heard

HOUR = 3600


def times(written):
    return [time for _, time in written.readings()]


def table(header, *rows):
    return {"log.csv": "\n".join([header, *rows, ""])}


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ("No.,Date,Time,Temp", "1,2026-03-02,10:00:00,4", "2,2026-03-02,10:15:00,5"),
        ("Datum;Uhrzeit;Temp", "02.03.2026;10:00;4,5", "02.03.2026;10:15;5,5"),
        ("Time,Day,Temp", "10:00 AM,2 Mar 2026,4", "10:15 AM,2 Mar 2026,5"),
        ("year,month,day,hour,minute,t", "2026,3,2,10,0,4", "2026,3,2,10,15,5"),
        ("date,time,t", "20260302,10:00:00,4", "20260302,10:15:00,5"),
        ("date,time,t", "20260302,100000,4", "20260302,101500,5"),
        ("stamp,t", "20260302100000,4", "20260302101500,5"),
        ("stamp,t", "202603021000,4", "202603021015,5"),
        (
            "installed,when,t",
            "2020-01-01 08:00,2026/03/02 10:00,4",
            "2020-01-01 08:00,2026/03/02 10:15,5",
        ),
    ],
)
def test_f31_a_tables_stamps_and_the_zone_that_it_lacks(init, header, first, second):
    written = init(table(header, first, second))
    assert times(written) == [at(0), at(900)]
    assert "names no time zone" in written.doubts
    zoned = init(table(header, first, second), "--zone", "Asia/Tokyo")
    assert times(zoned) == [at(-9 * HOUR), at(900 - 9 * HOUR)]
    assert "zone" not in zoned.doubts


def hobo(name, offset, serial, *rows):
    names = f'"#","Date Time, GMT{offset}","Temp, °F (LGR S/N: {serial}, SEN S/N: {serial})"'
    return "\r\n".join([f'\ufeff"Plot Title: {name}"', names, *rows, ""])


def test_f32_offsets_and_serial_numbers_in_the_header(init):
    written = init(
        {
            "in/dam.csv": hobo(
                "dam", "-07:00", 11, "1,03/02/26 03:00:00 AM,41.2", "2,03/02/26 05:00:00 AM,42"
            ),
            "in/mill.csv": hobo("mill", "-08:00", 22, "1,03/02/26 03:00:00 AM,39.0"),
        }
    )
    assert written.readings("Temp_F") == [
        ("dam", at(0), 41.2),
        ("mill", at(HOUR), 39),
        ("dam", at(2 * HOUR), 42),
    ]
    assert written.config["sources"] == {"files": {"type": "file", "path": "in/*.csv"}}
    assert "month first" in written.doubts and "zone" not in written.doubts


def test_f33_a_logger_with_four_header_rows(init):
    rows = [
        '"TOA5","hill","CR300","9","Std.1","CPU:a.CR3","1","Ten"',
        '"TIMESTAMP","RECORD","AirTC"',
    ]
    rows += [
        '"TS","RN","Deg C"',
        '"","","Avg"',
        '"2026-03-02 10:00:00",0,"NAN"',
        '"2026-03-02 10:10:00",1,2',
    ]
    written = init({"hill.dat": "\r\n".join(rows)})
    assert written.readings("AirTC") == [("hill", at(0), None), ("hill", at(600), 2)]


def test_f34_stamps_with_an_offset_leave_no_doubt(init):
    rows = [{"id": "w", "ts": f"2026-03-02T0{hour}:00:00-05:00", "litres": 1} for hour in (5, 6, 7)]
    written = init({"well.jsonl": "\n".join(map(json.dumps, rows))})
    assert written.readings() == [("w", at(hours * HOUR)) for hours in range(3)]
    assert ("- well:" in written.doubts, written.limits) == (False, {"well": "3h"})


@pytest.mark.parametrize(
    ("dates", "options", "expected", "is_guess"),
    [
        (["02/03/2026", "13/03/2026"], [], ["03-02", "03-13"], False),
        (["03/02/2026", "03/13/2026"], [], ["03-02", "03-13"], False),
        (["03/02/2026", "03/03/2026", "03/04/2026"], [], ["03-02", "03-03", "03-04"], True),
        (["02/03/2026"], [], ["03-02"], True),
        (["02/03/2026"], ["--month-first"], ["02-03"], False),
    ],
)
def test_the_order_of_day_and_month(init, dates, options, expected, is_guess):
    written = init(table("time,t", *(f"{date} 10:00,4" for date in dates)), *options)
    assert times(written) == [f"2026-{day}T10:00:00.000Z" for day in expected]
    assert ("the day or the month first" in written.doubts) == is_guess
    assert "%d" in written.feed["time"]["format"]  # So that a later file needs no proof.


def test_the_receipt_settles_the_order_of_day_and_month(init):
    written = init([heard(1, "t/a1", {"time": "03/02/2026 10:00:00", "temp": 4})])
    assert (times(written), "month" in written.doubts) == ([at(0)], False)


@pytest.mark.parametrize(
    ("stamp", "said"),
    [
        (lambda s: {"ts": 86_000 + s * 1000}, "a count, such as of uptime"),
        (lambda s: {"millis": s * 1000}, "a count, such as of uptime"),
        (lambda s: {"time": f"10:00:{s:02}"}, "has no date"),
        (lambda s: {"date": "2026-03-02"}, "no time of day"),
        (lambda s: {"time": f"26-03-02 10:00:{s:02}"}, "cannot be read as a time"),
        (lambda s: {"energy": {"minute_ts": EPOCH}}, "does not keep time"),
        (lambda s: {"boot_time": EPOCH - 9999}, "does not keep time"),
        (lambda s: {"ts": EPOCH + s + 2 * HOUR}, "local time that passes for UTC"),
        (lambda s: {"ts": at(s - 5 * HOUR)}, "local time that passes for UTC"),
        (lambda s: {"ts": EPOCH + s + 200}, "ahead of this machine's clock"),
        (
            lambda s: {"Time": local(s, 1)},
            "pass --zone with the devices' own, such as Europe/Berlin",
        ),
        (lambda s: {"Time": local(s, -5)}, "such as America/New_York"),
        (lambda s: {"Time": f"1970-01-01T00:10:{s:02}"}, "never set"),
        (lambda s: {"ts": EPOCH + s} if s else {}, "Only 67% of the messages have 'ts'"),
    ],
)
def test_a_stamp_that_cannot_be_trusted_gives_way_to_the_receipt(init, stamp, said):
    written = init([heard(s, "t/a1", {"temp": 4} | stamp(s)) for s in (0, 20, 40)])
    assert (times(written), "time" in written.feed) == ([at(0), at(20), at(40)], False)
    assert said in written.doubts


def test_the_stamp_is_the_time_that_agrees_with_the_receipt(init):
    def message(s):
        return {
            "time": EPOCH - 7777,
            "serial": EPOCH - 5,
            "sunset": at(9 * HOUR),
            "x": {"seen": START + s * 1000},
        }

    assert times(init([heard(s + 3, "t/a1", message(s)) for s in (0, 20)])) == [at(0), at(20)]


def test_this_machines_zone_is_taken_where_the_receipts_bear_it_out(init, monkeypatch):
    monkeypatch.setenv("TZ", "Europe/Oslo")
    written = init([heard(s + 2, "t/a1", {"Time": local(s, 1)}) for s in (0, 20)])
    assert (written.feed["time"]["zone"], times(written)) == ("Europe/Oslo", [at(0), at(20)])
    assert "this machine's" in written.doubts


def test_a_zone_that_the_receipts_contradict_is_pointed_out(init):
    written = init([heard(0, "t/a1", {"Time": local(0, -5)})], "--zone", "Europe/Oslo")
    assert "does not seem to be in Europe/Oslo" in written.doubts


def test_a_retained_message_says_nothing_of_the_clock_or_the_pace(init):
    old = heard(0, "t/gone1", {"ts": EPOCH - 90 * 24 * HOUR, "temp": 4}, retained=True)
    written = init([old, *(heard(s, "t/a1", {"ts": EPOCH + s, "temp": 4}) for s in (1, 21, 41))])
    assert (written.feed["time"], written.limits) == ("ts", {"device": "1m"})
    assert "not heard live" in written.doubts and "- device:" not in written.doubts
    assert "only replayed" in written.text


@pytest.mark.parametrize(
    ("header", "row", "said"),
    [
        ("date,t", "2026-03-02,4", "each reading is at midnight"),
        ("date,t", "46083.5,4", "spreadsheet's day number"),
        ("a,t", "x,4", "No stamp was found"),
        ("sent_at,read_at", f"{at(0)},{at(9)}", "but could be 'read_at'"),
    ],
)
def test_what_a_file_leaves_open(init, header, row, said):
    assert said in init(table(header, row)).doubts


def test_decode_infers_as_init_does(folder):
    (folder / "log.csv").write_text("Date,Time,Temp\n2026-03-02,10:15:00,4\n")
    proposal = headwater("decode", "--infer", "log.csv").stdout
    assert "# time: [Date, Time]\n# UNSURE: 'Date' with 'Time' names no time zone" in proposal
    assert json.loads(headwater("decode", "--format", "csv", "log.csv").stdout)["time"] == at(900)
    (folder / "log.csv").write_text("time,Temp\n01/02/2026 10:00,4\n")
    assert "day or the month first" in headwater("decode", "--format", "csv", "log.csv").stdout


def test_one_clock_that_is_out_of_step_is_pointed_out(init):
    lines = [heard(0, f"t/d{n}", {"ts": EPOCH - HOUR * (n == 0)}) for n in range(20)]
    assert "5% of the stamps are out of step" in init(lines).doubts
