import pytest

from feeds.formats.text import to_text
from models.faults import ConfigError
from tests.support.decoding import data, decode, decoder_for, envelope, outline, refusal, times

FIELDS = {"sensor_id": "str", "temp": "float", "open": "bool"}
CLEAN = [
    {"sensor_id": "Zo\u00eb", "temp": 21.5, "open": True},
    {"sensor_id": "007", "temp": -1234.0, "open": None},
]
TEXT = "sensor_id,temp,open\nZo\u00eb,21.5,true\n007,-1234,\n"


@pytest.mark.parametrize(
    "payload",
    [
        TEXT,
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.replace("\n", "\r"),
        TEXT.replace("\n", "\n,\u00b0C,\n", 1).replace("007", "007\0"),
        TEXT.replace(",", "\t").encode("utf-16"),
        TEXT.replace(",", " | ").encode("cp1252"),
        TEXT.replace("\n", ",\n"),
        TEXT.replace("\n", "\n\n,,\n").rstrip(),
        "sep=;\nsensor_id;temp;open\nZo\u00eb;21,5;TRUE\n007;-1.234;\n",
        'Temp,,\n"Exported 1 May, by Ops"\n\nSensor ID,Temp (\u00b0C),OPEN\n'
        + TEXT.partition("\n")[2],
        '"open","note","temp","sensor_id"\nyes,"two\nlines","21,5","Zo\u00eb"\n,5" pipe,-1234,007',
        "# v2\nsensor_id,temp,open\nZo\u00eb,21.5,1\n# on\nsensor_id,temp,open\n007,-1234,\n",
        'sensor_id, temp, open\n"Zo\u00eb" , 21.5, on\n007, "-1,234", \n',
    ],
)
def test_as_people_save_it(payload):
    assert data(payload, "csv", fields=FIELDS) == CLEAN


@pytest.mark.parametrize("bad", ["b,1", "b,21,5,true", 'b,"1,true', "Total: 2 rows", "Total,3,"])
def test_one_bad_line_does_not_cost_the_good_ones(bad):
    rows = decode(f'sensor_id,temp,open\na,1,true\n{bad}\nc,2,1\n"d",3,1\n', "csv", fields=FIELDS)
    assert outline(rows, "sensor_id") == ["a", "bad", "c", "d"]
    assert rows[1].reason.startswith("line 3: ")
    assert rows[1].payload == f"sensor_id,temp,open\n{bad}\n".encode()


def test_a_number_that_nothing_settles_names_the_way_out():
    sent = "sensor_id;temp\na;1,234\n"
    assert "temp '1,234' could have a decimal mark" in refusal(sent, "csv", fields=FIELDS)
    assert data(sent, {"csv": {"decimal": ","}}, fields=FIELDS)[0]["temp"] == 1.234
    assert data(sent + "b;2,5", "csv", fields=FIELDS)[0]["temp"] == 1.234
    assert data(sent + "b;2.5", "csv", fields=FIELDS)[0]["temp"] == 1234


def test_another_columns_comma_never_makes_a_point_a_thousands_separator():
    fields = {"a": "float", "b": "float"}
    assert "a '23.938'" in refusal("a;b\n23.938;1,5\n", "csv", fields=fields)


def test_the_file_settles_the_order_of_day_and_month():
    feed, sent = {"fields": {"id": "str"}, "time": "at"}, "id,at\na,01/02/2026 10:00\n"
    assert "day or the month first" in refusal(sent, "csv", **feed)
    assert times(sent + "a,13/02/2026 10:00", "csv", **feed)[0] == "2026-02-01T10:00:00.000Z"
    assert times(sent + "a,01/13/2026 10:00", "csv", **feed)[0] == "2026-01-02T10:00:00.000Z"


def test_a_spreadsheets_day_numbers_are_not_taken_for_1970():
    feed, sent = {"fields": {"id": "str"}, "time": "at"}, "id,at\na,46023.5\n"
    assert "spreadsheet's day number" in refusal(sent, "csv", **feed)
    assert times(sent + "a,60", "csv", **feed)[0] == "1970-01-01T12:47:03.500Z"


def test_rows_that_only_look_like_units_or_totals_are_readings():
    rows = decode(
        "sensor_id,temp,open\na,n/a,\nb,2,true\ntotal,,true\n#4,1,1", "csv", fields=FIELDS
    )
    assert outline(rows, "sensor_id") == ["a", "b", "total", "#4"]


def test_with_no_header_the_fields_are_the_columns():
    headless = {"csv": {"header": False}}
    assert (
        data("sep=;\nFridge log;;\nZo\u00eb;21,5;1\n007;-1234,0;", headless, fields=FIELDS) == CLEAN
    )
    listed = {"csv": {"header": False, "delimiter": "|", "columns": ["x", "temp"]}}
    assert data("skipped|4", listed, fields={"temp": "int"}) == [{"temp": 4}]
    with pytest.raises(ConfigError, match="no column is called 'ts'"):
        decoder_for(headless, fields=FIELDS, time="ts")


def test_a_header_that_is_lacking_or_unclear_is_named():
    assert "empty" in refusal("\r\n", "csv", fields=FIELDS)
    assert "header: false" in refusal("a,1,true\n", "csv", fields=FIELDS)
    assert "columns 2 and 3 could both be 'temp'" in refusal(
        "sensor_id,Temp (C),Temp (F)\na,0,32\n", "csv", fields=FIELDS
    )


def test_a_tailed_line_is_read_by_its_files_header():
    tail = {"fields": FIELDS, "attributes": {"file.header": "Sensor_ID;Temp;Open"}}
    assert data("Zo\u00eb;21,5;1", "csv", **tail) == CLEAN[:1]
    assert data("Sensor_ID;Temp;Open", "csv", **tail) == []


def test_a_row_can_be_cut_out_with_its_header():
    decoder = decoder_for("csv", fields=FIELDS)
    [both] = decoder.records(TEXT.encode(), envelope())
    assert decoder.original(both, 1) == b"sensor_id,temp,open\n007,-1234,\n"


def test_real_time_series(samples):
    nab = (samples / "timeseries/nab_speed_t4013.csv").read_bytes()
    stamps = times(nab, "csv", fields={"value": "float"}, time="timestamp")
    assert (len(stamps), len(set(stamps)), stamps[0]) == (2495, 2494, "2015-09-01T11:25:00.000Z")
    machine = (samples / "timeseries/nab_machine_temperature_system_failure.csv").read_bytes()
    assert len(data(machine, "csv", fields={"timestamp": "time", "value": "float"})) == 22_695
    motes = (samples / "timeseries/telosb_motes_1_2.csv").read_bytes()
    rows = data(motes, "csv", fields={"reading": "int", "mote_id": "int", "label": "bool"})
    induced = [row["reading"] for row in rows if row["label"] and row["mote_id"] == 1]
    assert (induced[0], induced[-1]) == (2441, 2498)


def test_no_bytes_are_no_text_and_no_warning(caplog):
    assert to_text(b"") == ""
    assert not caplog.records
