"""Data loggers' exports: stamps in several columns, facts in the head, and files that grow."""

import pytest

from edge.sources.table_heads import TableHeads
from models.faults import ConfigError
from models.times import format_time
from tests.support.decoding import data, decode, decoder_for, envelope, outline, refusal, times
from tests.support.routing import T0, Routing, faults_of

NOON = "2026-03-02T12:00:00.000Z"
TEMP = {"temp": "float"}
ROWS = "2026-03-02 12:00:00,7,4.5\n2026-03-02 12:10:00,8,NAN\n2026-03-02 12:20:00,9,-1\n"
HEADS = [
    '"TOA5","dam","CR6"\n"At","No","Temp"\n"TS","RN","Deg C"\n"","","Avg"\n',
    '"TOA5","dam","CR300","77","Std.10","CPU:a.CR300","1","Ten"\nAt,No,Temp\nTS,RN,C\n,Smp,Smp\n',
    "Serial,1234\nStarted,2026-03-02 11:59\n\nAt,No,Temp\n",
    "At,No,Temp\nyyyy-mm-dd hh:mm:ss,1/s,m3\n",
    "At,No,Temp\n,,degC\n,,mean\n",
    "At,No,Temp\n# calibrated\n[UTC],[-],[degC]\n",
    "\ufeffLogger export\r\nAt,No,Temp\r\n",
]


def temps(outcome):
    assert not outcome.dead
    return [(format_time(each.time)[11:16], each.data["temp"]) for each in outcome.readings]


@pytest.mark.parametrize("head", HEADS)
def test_a_file_gives_the_same_whole_joined_tailed_or_in_pieces(head):
    routing = Routing("feeds: {f: {from: inbox, format: csv, time: at, fields: {temp: float}}}")
    late = {"source": "inbox", "received": T0 * 2}
    expected, content = [("12:00", 4.5), ("12:10", None), ("12:20", -1.0)], (head + ROWS).encode()
    assert temps(routing.send(content, **late)) == expected
    assert temps(routing.send(content * 2, **late)) == expected * 2
    attributes = TableHeads(routing.config, "inbox").attributes(content)
    assert (
        temps(routing.send(*filter(None, content.splitlines()), attributes=attributes, **late))
        == expected
    )
    assert temps(routing.send(ROWS, attributes=attributes, **late)) == expected


@pytest.mark.parametrize("head", [HEADS[1], *HEADS[3:]])
def test_a_head_that_is_tailed_as_it_is_written_gives_no_readings_and_no_letters(head):
    routing = Routing("feeds: {f: {from: inbox, format: csv, time: at, fields: {temp: float}}}")
    heads, written = TableHeads(routing.config, "inbox"), b""
    for line in head.encode().splitlines(keepends=True):
        written += line
        attributes = heads.attributes(written)
        assert temps(routing.send(line.rstrip(), source="inbox", attributes=attributes)) == []


def test_an_edge_that_lacks_the_feed_goes_by_the_files_shape():
    head = TableHeads(None, "inbox").attributes((HEADS[0] + ROWS).encode())
    assert head == {"file.header": HEADS[0].rstrip()}
    config = Routing("feeds: {f: {from: inbox, format: text}}").config
    assert TableHeads(config, "inbox").attributes(b"1,2\na,b\n3,4\n") == {"file.header": "1,2"}


def test_a_first_reading_that_has_no_values_is_no_row_of_units():
    feed = {"time": "at", "fields": {"id": "str"} | TEMP}
    for first in ("2026-03-02 12:00,a,ERR", "2 Mar 2026,a,", ",a,ERR"):
        rows = decode(f"at,id,temp\n{first}\n2026-03-02 12:10,b,1", "csv", **feed)
        assert outline(rows, "id") == ["a", "b"]


def test_a_title_that_begins_with_a_columns_name_is_not_the_header():
    sent = '"Temp, cold room",\nid,temp\na,4.5'
    assert data(sent, "csv", fields=TEMP) == [{"temp": 4.5}]


def test_header_rows_says_what_the_look_cannot():
    sent = "depth,temp\n1,2\n10,4.5\n"
    assert data(sent, {"csv": {"header_rows": 2}}, fields=TEMP) == [{"temp": 4.5}]
    with pytest.raises(ConfigError, match="need a header"):
        decoder_for({"csv": {"header": False, "header_rows": 2}}, fields=TEMP)


@pytest.mark.parametrize(
    ("head", "clock"),
    [
        ('"Time, GMT-07:00",temp', "05:00"),
        ("Time (UTC+05:30),temp", "17:30"),
        ("Time [utc+5.75],temp", "17:45"),
        ("Time GMT -0400,temp", "08:00"),
        ("time_UTC+1,temp", "13:00"),
        ("Time (+02:00),temp", "14:00"),
        ("Time (PDT),temp", "05:00"),
        ("Time UTC,temp", "12:00"),
        ("Time,temp\nUTC\u22123,C", "09:00"),
        ("Time zone: (UTC+01:00) Oslo\nTime,temp", "13:00"),
        ("UTC offset,-8\nTime,temp", "04:00"),
        ("Saved 09:00 UTC+3\nProbe offset,+2\nTime,temp", "12:00"),
        ("Time,temp (UTC+2)", "12:00"),
    ],
)
def test_an_offset_in_the_head_is_respected(head, clock):
    sent = f"{head}\n2026-03-02 {clock},4\n2026-03-02T12:00Z,5"
    assert times(sent, "csv", time="time", fields=TEMP) == [NOON, NOON]
    rows = data(sent, "csv", fields={"time": "time"})
    assert {row["time"].isoformat() for row in rows} == {"2026-03-02T12:00:00+00:00"}


def test_a_columns_own_offset_outranks_zone_and_a_titles_does_not():
    routing = Routing("""
        feeds:
          f: {from: inbox, format: csv, time: {field: at, zone: Europe/Oslo}, fields: {at: str}}
    """)
    files = (
        "At (UTC+1)\n2026-07-01 13:00",
        "Zone: UTC+1\nAt\n2026-07-01 14:00",
        "At\n2026-07-01 14:00",
    )
    readings = routing.send(*files, source="inbox", received=T0 * 2).readings
    assert [format_time(each.time)[11:16] for each in readings] == ["12:00"] * 3
    assert readings[0].data == {"at": "2026-07-01 13:00"}


@pytest.mark.parametrize("name", ["Time (CET)", "Time GMT 01:00", "Time_UTC_1"])
def test_a_zone_whose_offset_cannot_be_told_is_not_taken_for_utc(name):
    sent = f"{name},temp\n2026-03-02 13:00,4"
    assert "give the time a `zone`" in refusal(sent, "csv", time="time", fields=TEMP)
    assert times(sent, "csv", time={"field": "time", "zone": "Europe/Oslo"}, fields=TEMP) == [NOON]
    assert times(sent.replace(":00,4", ":00+01,4"), "csv", time="time", fields=TEMP) == [NOON]


HOBO = """"Plot Title: pond"
"#","Date","Time, GMT+01:00","Temp, C (LGR S/N: 42, LBL: air)","Temp, C (LGR S/N: 42, LBL: bed)"
1,02/03/26,01:00:00 PM,9.5,4.0
"""


def test_facts_in_the_head_are_fields_and_stay_with_a_row_that_is_cut_out():
    facts = {"serial": r"S/N: (\d+)", "site": "^Plot Title: (.*)", "none": "Model (.*)"}
    feed = {
        "format": {"csv": {"header_fields": facts}},
        "time": {"field": ["date", "time"], "format": "%d/%m/%y %I:%M:%S %p"},
        "fields": {"serial": "int", "bed": {"type": "float", "from": "temp*LBL: bed)"}},
    }
    decoder = decoder_for(**feed)
    (found,) = decoder.records(HOBO.encode(), envelope())
    for sent in (HOBO, decoder.original(found, 0)):
        assert data(sent, **feed) == [{"serial": 42, "site": "pond", "none": None, "bed": 4.0}]
        assert times(sent, **feed) == [NOON]
    assert "columns 4 and 5 could both be 'temp'" in refusal(HOBO, "csv", fields=TEMP)


def test_a_stamp_in_several_fields():
    feed = {"time": ["date", "time"], "fields": TEMP}
    sent = "Date;Time;Temp\n02/03/2026;12:00;1\n13/03/2026;9:05 PM;2\n13/03/2026;;3\n"
    assert times(sent, "csv", **feed) == [NOON, "2026-03-13T21:05:00.000Z", None]
    assert "day or the month first" in refusal(sent[:33], "csv", **feed)
    parts = {"field": ["y", "d.n", "hm"], "format": "%Y %j %H%M"}
    assert times('{"y": 2026, "d": {"n": 61}, "hm": 1200}', time=parts, fields=TEMP) == [NOON]


@pytest.mark.parametrize(
    ("feed", "body"),
    [
        (
            "time: {expr: start + age}, fields: {start: int, age: int}",
            {"start": T0 // 1000 - 65, "age": 5},
        ),
        (
            "time: {expr: start + 0.5}, fields: {start: {type: time, zone: Europe/Oslo}}",
            {"start": "2026-01-01 00:58:59.5"},
        ),
        ("time: {expr: meta.received - age}, fields: {age: int}", {"age": 60}),
        (
            "time: {expr: \"'20' + d\", format: '%Y%m%d%H%M', zone: Asia/Tokyo}, fields: {d: str}",
            {"d": "2601010859"},
        ),
        ("time: {expr: \"unpack('>I', b)\", unit: s}, fields: {b: bytes}", {"b": "aVW4xA=="}),
        ("match: 'log_{day}.json', time: [day, clock], fields: {clock: str}", {"clock": "23:59"}),
        (
            "time: t, fields: {t: {type: time, from: 'rx[*].t', reduce: min}}",
            {"rx": [{"t": T0}, {"t": T0 - 60_000}]},
        ),
    ],
)
def test_a_stamp_that_is_computed(feed, body):
    routing = Routing(f"feeds: {{f: {{from: inbox, {feed}}}}}")
    reading = routing.one(body, source="inbox", topic="log_2025-12-31.json")
    assert (reading.time, reading.flags) == (T0 - 60_000, ())
    assert routing.one({}, source="inbox", topic="log_2025-12-31.json").flags == ("unstamped",)


@pytest.mark.parametrize(
    ("feed", "cause"),
    [
        ("time: {expr: strat + 1}, fields: {start: int}", "did you mean 'start'"),
        ("time: {expr: a > 1}, fields: {a: int}", "gives no time"),
        ("time: {expr: meta.time + 1}, fields: {a: int}", "use `meta.received`"),
        ("time: {expr: 5}, fields: {a: int}", "every reading one time"),
        ("time: ts, format: text", "has no field 'ts'"),
        ("time: ts, format: value", "has no field 'ts'"),
        ("time: evenTime, format: trucking.truck", "did you mean 'eventTime'"),
        (
            "time: [d, t], format: {csv: {columns: [d, a]}}, fields: {a: int}",
            "no column is called 't'",
        ),
    ],
)
def test_a_time_that_can_give_no_stamp_is_refused(feed, cause):
    (fault,) = faults_of(f"feeds: {{f: {{from: inbox, {feed}}}}}")
    assert cause in fault


def test_a_stamp_may_be_in_the_topic_of_a_format_that_has_none():
    routing = Routing("feeds: {f: {from: broker, format: value, match: 'at/{ts}', time: ts}}")
    assert routing.one("4", source="broker", topic=f"at/{T0 - 5}").time == T0 - 5


WEIR = '\ufeff"Plot: weir"\r\n"#","At, GMT-07:00","Temp, °F (S/N: 1)"\r\n1,2026-03-02 05:00,1\r\n'
SERIAL = {"csv": {"header_fields": {"serial": r"(?:S/N: |Serial,|TOA5,)(\d+)"}}}


@pytest.mark.parametrize(
    "first",
    [
        WEIR,
        "Serial,1\nStarted,2026-03-01\n\nAt (UTC+1),Temp\n2026-03-02 13:00,1\n",
        '"TOA5","1","CR6"\n"At","No","Temp"\n"TS","RN","C"\n"","","Avg"\n2026-03-02 12:00,7,1\n',
    ],
)
@pytest.mark.parametrize(
    "edits",
    [{}, {"-07:00": "-08:00", " 05:": " 04:", "UTC+1": "UTC+2", " 13:": " 14:"}],
)
def test_each_of_several_joined_files_is_read_under_its_own_head(first, edits):
    second = first
    for old, new in (edits | {": 1)": ": 2)", "Serial,1": "Serial,2", '"1"': '"2"'}).items():
        second = second.replace(old, new)
    rows = decode(first + second + second + first, SERIAL, time="at", fields=TEMP | {"at": "time"})
    found = [(row.data["serial"], row.data["at"].timestamp(), row.data["temp"]) for row in rows]
    assert found == [(serial, 1772452800, 1.0) for serial in "1221"]


@pytest.mark.parametrize(
    "second",
    ["hum,temp,at\n51,5,2026-03-02\n", "AT;Temp (°C)\r2026-03-02;5,0\r", "\n# x\nat,temp\n1,5\n"],
)
def test_a_joined_file_may_have_other_columns(second):
    sent = f"at,temp,hum\n2026-03-01,4,50\n{second}"
    assert data(sent, "csv", time="at", fields=TEMP) == [{"temp": 4.0}, {"temp": 5.0}]


def test_a_joined_files_bad_row_has_its_own_head_and_its_line_in_the_whole():
    *_, bad = decode("id,temp\na,4\ntemp,id\n5,b\n6,c,7\n", "csv", fields=TEMP | {"id": "str"})
    assert (bad.line, bad.payload) == (5, b"temp,id\n6,c,7\n")


def test_a_value_that_is_a_columns_name_begins_no_head():
    sent = "at,name,value\n2026-03-02,value,1\n2026-03-02,name,at\n"
    rows = data(sent, "csv", time="at", fields={"name": "str", "value": "str"})
    assert [row["name"] for row in rows] == ["value", "name"]


def test_rows_that_lack_their_last_cells_are_read_only_if_the_feed_says_so():
    sent, fields = "no,temp,serial\n1,4.5,77\n2,5\n3\n", TEMP | {"serial": "str"}
    assert "set `short_rows: true`" in decode(sent, "csv", fields=fields)[1].problem
    first, second, cut = decode(sent, {"csv": {"short_rows": True}}, fields=fields)
    assert (first.data["serial"], second.data) == ("77", {"temp": 5.0, "serial": None})
    assert cut.problem == "1 cell in place of 3"


@pytest.mark.parametrize(
    ("stamp", "style"),
    [
        ("2026-03-01 24:00", {}),
        ("2026-03-01T24:00:00Z", {}),
        ("01/03/2026 24:00:00", {"format": "%d/%m/%Y %H:%M:%S"}),
        ("2026-03-01 23:24:00-00:36", {}),
        ("/Date(1772409600000+0100)/", {}),
    ],
)
def test_the_end_of_a_day_and_dotnets_stamps(stamp, style):
    routing = Routing(
        f"feeds: {{f: {{from: inbox, time: {dict(field='at', **style)}, fields: {{n: int}}}}}}"
    )
    reading = routing.one({"at": stamp}, source="inbox", received=T0 * 2)
    assert format_time(reading.time) == "2026-03-02T00:00:00.000Z"


@pytest.mark.parametrize(
    ("layout", "stamp", "expected"),
    [
        ("%Y %j %H%M", "2026 61 130", "02T01:30:00"),
        ("%Y %j %H%M", "2026 61 5", "02T00:05:00"),
        ("%Y %j %H%M", "2026 60 2400", "02T00:00:00"),
        ("%d%m%y %H%M%S", "20326 1005", "02T00:10:05"),
        ("%d%m%y %H%M%S.%f", "020326 11005.0", "02T01:10:05"),
    ],
)
def test_numbers_that_are_run_together_get_their_leading_zeros_back(layout, stamp, expected):
    time = {"field": "at", "format": layout}
    routing = Routing(f"feeds: {{f: {{from: inbox, time: {time}, fields: {{n: int}}}}}}")
    reading = routing.one({"at": stamp}, source="inbox", received=T0 * 2)
    assert format_time(reading.time) == f"2026-03-{expected}.000Z"


def test_names_within_a_quoted_cell_or_a_lone_column_begin_no_head():
    sent, fields = 'id,note\na,"x\nid,note\ny"\nb,z\n', {"id": "str", "note": "str"}
    assert [row["note"] for row in data(sent, "csv", fields=fields)] == ["x\nid,note\ny", "z"]
    assert outline(decode("id\na\nID\nb\n", "csv", fields={"id": "str"}), "id") == ["a", "ID", "b"]


def test_the_first_of_several_joined_files_may_have_no_rows():
    assert data("at,temp,n\nat,n,temp\n1772445600,7,4\n", "csv", time="at", fields=TEMP) == [
        {"temp": 4.0}
    ]
