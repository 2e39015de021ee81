"""Devices as people own them, each read by a few lines of YAML through `eval` and `test`."""

import base64
import textwrap

import pytest
from click.testing import CliRunner

from app.cli import main

T0_S = 1_772_445_600  # 2026-03-02T10:00:00Z
SOURCES = """
sources:
  gw: {type: mqtt, url: "mqtt://127.0.0.1", topics: ["#"]}
  inbox: {type: file, path: inbox}
"""


@pytest.fixture
def run(write, headwater):
    """Gives what `eval` prints, by type. There must be no dead letter."""

    def evaluate(feeds, inputs, rules="{}", **files):
        feeds = textwrap.dedent(feeds).strip()
        assert len(feeds.splitlines()) <= 12
        write("headwater.yaml", f"{SOURCES}rules: {rules}\nfeeds:\n{textwrap.indent(feeds, '  ')}")
        for name, content in files.items():
            write(name, content)
        result = headwater(f"eval -c headwater.yaml --json --readings {inputs}")
        assert result.exit_code == 0, result.output
        kinds = ("reading", "alert", "window")
        return {kind: [it for it in result.objects if it["type"] == kind] for kind in kinds}

    return evaluate


def heard(seconds, topic, payload):
    return {"topic": topic, "payload": payload, "received": T0_S + seconds}


def column(found, name, feed=None):
    return [it["data"][name] for it in found["reading"] if feed in (None, it["feed"])]


def clock(output):
    return output["time"][11:19]


def incidents(found):
    return [(it["key"], it["state"], clock(it)) for it in found["alert"]]


def test_f21_the_best_of_the_gateways_and_a_counter_that_is_left_out_at_0(run):
    def uplink(n, signals, **counter):
        body = {"rx_metadata": [{"rssi": rssi} for rssi in signals], **counter}
        ids = {"end_device_ids": {"device_id": "probe"}, "received_at": T0_S + n}
        return heard(n, "v3/up", ids | {"uplink_message": body})

    feeds = """
        probe:
          from: gw
          key: id
          time: received_at
          fields:
            id: {type: str, from: end_device_ids.device_id}
            count: {type: int, from: uplink_message.f_cnt, default: 0}
            best: {type: int, from: "uplink_message.rx_metadata[*].rssi", reduce: max}
    """
    sent = [uplink(0, [-119, -80]), uplink(1, [-90], f_cnt=1), uplink(2, [-120, -118], f_cnt=4)]
    found = run(feeds, "probe=up", up=[*sent, uplink(3, [-121, -119, -117, -120, -70], f_cnt=5)])
    assert column(found, "count") == [0, 1, 4, 5]
    assert column(found, "best") == [-80, -90, -118, -70]


def test_f22_a_number_at_an_offset_that_moves(run):
    feeds = """
        frost:
          from: gw
          fields: {data: bytes}
          set: {temp: "unpack('<h', data, data.index(unhex('0367')) + 2) / 10"}
    """
    frames = map(bytes.fromhex, ("01755c 03672200 046864", "0367ccff 046864", "03670a00", "01755c"))
    sent = [heard(n, "up", {"data": base64.b64encode(it).decode()}) for n, it in enumerate(frames)]
    assert column(run(feeds, "frost=up", up=sent), "temp") == [3.4, -5.2, 1.0, None]


def test_f23_the_hour_that_comes_twice(run):
    feeds = """
        chiller:
          from: gw
          time: {field: Time, zone: Europe/Berlin}
          fields: {temp: {type: float, from: DS18B20.Temperature}}
    """
    rules = """{
      warm: {from: chiller, when: temp > 8, for: 10m},
      hourly: {from: chiller, window: {tumbling: 1h}}
    }"""
    local = ["02:00", "02:20", "02:40", "02:00", "02:20", "02:40", "03:00", "03:20"]
    sent = [
        {
            "topic": "tele",
            "payload": {
                "Time": f"2026-10-25T{at}:00",
                "DS18B20": {"Temperature": 12 if n in (3, 4) else 4},
            },
            "received": f"2026-10-25T0{n // 3}:{n % 3 * 2}0:01Z",
        }
        for n, at in enumerate(local)
    ]
    found = run(feeds, "chiller=up --until 2026-10-25T04:00Z", rules, up=sent)
    assert incidents(found) == [("tele", "firing", "01:10:00"), ("tele", "resolved", "01:40:00")]
    assert [row["values"]["count"] for row in found["window"]] == [3, 3, 2]


DRY = "{dry: {from: pump, when: running and power < 5, for: 2m}}"
RAN_DRY = [("p1", "firing", "10:03:00"), ("p1", "resolved", "10:05:00")]
TOPICS = """
    relay: {from: gw, match: "s/{id}/relay", format: value, key: id,
            fields: {running: {type: bool, from: value}}}
    meter: {from: gw, match: "s/{id}/power", format: value, key: id,
            fields: {power: {type: float, from: value}}}
    pump: {from: [relay, meter], hold: true}
"""
BARE = [
    (0, "relay", "on"),
    (1, "power", "412.5"),
    (60, "power", "0.00"),
    (240, "power", "0.00"),
    (300, "relay", "off"),
]


@pytest.mark.parametrize("inputs", ["pump=up", "relay=up meter=up", "meter=up relay=up"])
def test_f24_one_bare_value_a_topic(run, inputs):
    found = run(TOPICS, inputs, DRY, up=[heard(at, f"s/p1/{what}", it) for at, what, it in BARE])
    assert incidents(found) == RAN_DRY
    assert column(found, "power", "pump") == [None, 412.5, 0, 0, 0]


CHANGES = """
    pump:
      from: gw
      key: src
      time: params.ts
      hold: true
      fields:
        src: str
        running: {type: bool, from: "params.switch:0.output"}
        power: {type: float, from: "params.switch:0.apower"}
"""


@pytest.mark.parametrize("inputs", ["pump=up", "pump=plain", "pump=odd even"])
def test_f25_only_what_changed_is_sent(run, inputs):
    changes = {0: {"output": True}, 1: {"apower": 410}, 60: {"apower": 0}, 120: {"aenergy": {}}}
    changes[300] = {"output": False}
    bodies = [
        {"src": "p1", "params": {"ts": T0_S + n, "switch:0": it}} for n, it in changes.items()
    ]
    up = [heard(n, "rpc", body) for n, body in zip(changes, bodies, strict=True)]
    found = run(CHANGES, inputs, DRY, up=up, plain=bodies, odd=bodies[1::2], even=bodies[::2])
    assert incidents(found) == RAN_DRY


def test_two_tables_of_one_device_are_joined_by_their_stamps(run):
    feeds = """
        relay: {from: inbox, match: "{id}-r", format: csv, key: id, time: at,
                fields: {running: bool}}
        meter: {from: inbox, match: "{id}-m", format: csv, key: id, time: at,
                fields: {power: float}}
        pump: {from: [relay, meter], hold: true}
    """
    files = {
        "p1-r": f"at,running\n{T0_S},on\n{T0_S + 300},off",
        "p1-m": f"at,power\n{T0_S + 1},400\n{T0_S + 60},0\n{T0_S + 240},0",
    }
    assert incidents(run(feeds, "relay=p1-r meter=p1-m", DRY, **files)) == RAN_DRY


@pytest.mark.parametrize(
    ("feeds", "inputs"),
    [
        (TOPICS, """[
          {feed: relay, topic: s/p1/relay, at: 5m, message: "off"},
          {feed: relay, topic: s/p1/relay, message: "on"},
          {feed: meter, topic: s/p1/power, at: 1m, every: 3m, series: {power: 0 0}}]"""),
        (TOPICS, """[
          {feed: pump, data: {id: p1, running: true}, at: 0s},
          {feed: pump, topic: s/p1/power, at: 1m, message: "0"},
          {feed: pump, data: {id: p1, power: 0}, at: 4m},
          {feed: pump, topic: s/p1/relay, at: 5m, message: "off"}]"""),
        (CHANGES, """[
          {feed: pump, data: {src: p1}, every: 5m, series: {running: true false}},
          {feed: pump, data: {src: p1, power: 0}, at: 1m}]"""),
    ],
)  # fmt: skip
def test_a_rule_test_holds_in_order_of_arrival(run, write, feeds, inputs):
    run(
        feeds,
        "pump=up",
        DRY,
        up=[heard(0, "s/p1/relay", "on" if feeds is TOPICS else {"src": "a"})],
    )
    alerts = (
        "[{rule: dry, key: p1, state: firing, time: 3m}, {rule: dry, state: resolved, time: 5m}]"
    )
    write("headwater.test.yaml", f"{{tests: [{{name: dry, input: {inputs}, alerts: {alerts}}}]}}")
    result = CliRunner().invoke(main, "test -c headwater.yaml")
    assert (result.exit_code, "1 passed" in result.output) == (0, True), result.output


def test_f26_names_with_slashes_beside_topics_to_ignore(run):
    feeds = """
        climate:
          from: gw
          match: ["z/{device...}", "!z/bridge/#", "!**/set", "!**/availability"]
          key: device
          fields: {temperature: float}
        link:
          from: gw
          match: "z/{device...}/availability"
          format: value
          key: device
          fields: {state: {type: str, from: value, pattern: "online|offline"}}
    """
    sent = [
        *(heard(0, "z/porch", {"temperature": 7.5}), heard(1, "z/barn/loft", {"temperature": 3})),
        *(heard(2, "z/bridge/logging", {"level": "info"}), heard(3, "z/bridge/state", "online")),
        *(heard(4, "z/porch/set", "ON"), heard(60, "z/porch/availability", {"state": "offline"})),
        heard(120, "z/barn/loft/availability", "offline"),
        heard(180, "z/porch/availability", {"state": "online"}),
    ]
    rules = "{off: {from: link, when: state == 'offline'}}"
    found = run(feeds, "climate=up link=up", rules, up=sent)
    assert column(found, "device", "climate") == ["porch", "barn/loft"]
    assert column(found, "temperature", "climate") == [7.5, 3]
    assert incidents(found) == [
        ("porch", "firing", "10:01:00"),
        ("barn/loft", "firing", "10:02:00"),
        ("porch", "resolved", "10:03:00"),
    ]


def test_f27_device_names_as_keys(run, headwater):
    feeds = """
        vat:
          from: gw
          format: {json: {records: "{device}"}}
          key: device
          time: ts
          fields: {temp: {type: float, from: values.temp}}
    """

    def at(seconds, temp):
        return {"ts": (T0_S + seconds) * 1000, "values": {"temp": temp}}

    body = {"Vat 1": [at(0, 4), at(60, 9.5)], "Vat 2": [at(0, 5)]}
    found = run(feeds, "vat=up", up=[heard(61, "telemetry", body)])["reading"]
    assert [(it["key"], clock(it), it["data"]["temp"]) for it in found] == [
        ("Vat 1", "10:00:00", 4), ("Vat 1", "10:01:00", 9.5), ("Vat 2", "10:00:00", 5)
    ]  # fmt: skip
    inferred = headwater(["decode", "--format", '{json: {records: "{device}"}}', "up"]).objects
    assert [(it["data"]["device"], clock(it)) for it in inferred] == [
        (it["key"], clock(it)) for it in found
    ]


@pytest.mark.parametrize(
    "how",
    ["zip: [stamps, values]}}, time: stamps", "zip: values}}, time: {expr: start + index * 10}"],
)
def test_f28_parallel_lists(run, how):
    feeds = f"fan: {{from: gw, format: {{json: {{{how}, fields: {{start: int, values: float}}}}"
    body = {"start": T0_S, "stamps": [T0_S + 10 * n for n in range(4)], "values": [1, 7.5, 1.5, 2]}
    rules = "{m: {from: fan, window: {tumbling: 1m}, compute: {mean: mean(values)}}}"
    found = run(feeds, "fan=one --until 2026-03-02T10:05Z", rules, one=[body])
    assert list(map(clock, found["reading"])) == ["10:00:00", "10:00:10", "10:00:20", "10:00:30"]
    assert [row["values"]["mean"] for row in found["window"]] == [3]


def test_f31_date_and_time_in_two_columns(run):
    clocks = ["13:00:00", "13:15:00", "13:30:00", "13:45:00", "14:00:00"]
    log = "No.,Date,Time,Temp\n" + "".join(f"1,2026-03-02,{at},4.1\n" for at in clocks)
    feeds = "van: {from: inbox, format: csv, time: [Date, Time], fields: {Temp: float}}"
    assert list(map(clock, run(feeds, "van=log", log=log)["reading"])) == clocks


def test_f32_the_offset_and_the_serial_number_are_in_the_columns_names(run):
    feeds = r"""
        river:
          from: inbox
          match: "{site}.csv"
          format: {csv: {header_fields: {serial: 'LGR S/N: (\d+)'}}}
          key: site
          time: {field: Date Time, format: "%m/%d/%y %I:%M:%S %p"}
          fields: {temp: float}
    """

    def export(hours, serial, temp):
        names = f'"Date Time, GMT-0{hours}:00","Temp, \u00b0F (LGR S/N: {serial}, SEN S/N: 5)"'
        return f'\ufeff"Plot Title: x"\n"#",{names},"Stopped"\n1,03/02/26 11:30:00 AM,{temp},\n'

    files = {"weir.csv": export(7, 101, 41.2), "ford.csv": export(8, 102, 39.0)}
    found = run(feeds, "river=weir.csv ford.csv", **files)["reading"]
    assert [(it["key"], it["data"]["serial"], it["data"]["temp"], clock(it)) for it in found] == [
        ("weir", "101", 41.2, "18:30:00"),
        ("ford", "102", 39.0, "19:30:00"),
    ]


def test_f35_each_event_three_times(run):
    feeds = """
        door:
          from: gw
          key: id
          time: time
          fields: {id: str, open: bool, rssi: float}
          unique: {fields: open, consecutive: true}
    """
    events = [
        (start + n * 0.04, state, -n)
        for start, state in ((0, 1), (1.2, 0), (2.4, 1))
        for n in range(3)
    ]
    sent = [
        heard(at, "rtl", {"time": T0_S + at, "id": 77, "open": it, "rssi": r})
        for at, it, r in events
    ]
    assert column(run(feeds, "door=up", up=sent), "open") == [True, False, True]
