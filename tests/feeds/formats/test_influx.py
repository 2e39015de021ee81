import random

import pytest

from feeds.formats.influx import parse_line
from tests.support.decoding import (
    assert_read_at_once_as_alone,
    data,
    decode,
    decoder_for,
    outline,
    refusal,
    times,
)


def parts(line):
    return {name: value for name, value in parse_line(line).items() if name != "series"}


@pytest.mark.parametrize(
    ("line", "measurement", "expected"),
    [
        (
            "weather,location=us-midwest temperature=82",
            "weather",
            {"location": "us-midwest", "temperature": 82.0},
        ),
        (r"wea\,th\ er=x t=1", "wea,th er=x", {"t": 1.0}),
        (
            r"w,location\ place=us\,midwest temp\=rature=1",
            "w",
            {"location place": "us,midwest", "temp=rature": 1.0},
        ),
        (r"w,path=C:\data\x t=1", "w", {"path": r"C:\data\x", "t": 1.0}),
        (r'w s="too\"hot\", a=1 2"', "w", {"s": 'too"hot", a=1 2'}),
        (
            r'w a="h\c",b="h\\c",c="h\\\c",d="h\\\\c",e=""',
            "w",
            {"a": r"h\c", "b": r"h\c", "c": r"h\\c", "d": r"h\\c", "e": ""},
        ),
        (
            r"""joe'smeasurement,"pat"='s' fieldKey=1""",
            "joe'smeasurement",
            {'"pat"': "'s'", "fieldKey": 1.0},
        ),
        (
            "w a=-1.234456e+78,b=1.,c=-9223372036854775808i,d=12u",
            "w",
            {"a": -1.234456e78, "b": 1.0, "c": -(2**63), "d": 12},
        ),
        ("w a=t,b=TRUE,c=F,d=False", "w", {"a": True, "b": True, "c": False, "d": False}),
        ('we⛅,k=🍭 f="Launch 🚀"  -5', "we⛅", {"k": "🍭", "f": "Launch 🚀", "time": -5}),
        (
            "w,v=a,series=b v=1,time=2i",
            "w",
            {"v": 1.0, "tags.v": "a", "tags.series": "b", "fields.time": 2},
        ),
    ],
)
def test_the_reference_s_rules_of_escaping_and_types(line, measurement, expected):
    expected = {"measurement": measurement} | expected
    assert {n: (v, type(v)) for n, v in parts(line).items()} == {
        n: (v, type(v)) for n, v in expected.items()
    }


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("weather", "has no field=value"),
        ("weather,a=b 1465839830", "does not start with a whole field=value"),
        ("weather,a=b c t=1", "backslash before a space"),
        ("weather,a= t=1", "tag=value"),
        ("weather,a=1,a=2 t=1", "comes twice"),
        ("weather t=hot", "double quotes"),
        ('weather t="hot', "double quotes"),
        ("weather t=1,", "whole field=value"),
        ("weather t=1, u=2", "whole field=value"),
        ("weather t=21,5", "whole field=value"),
        ("weather t=1.5i", "whole field=value"),
        ("weather t=1 u=2", "not a stamp"),
        ("weather t=1 1465839830.5", "not a stamp"),
        ('{"t": 1}', "not line protocol"),
    ],
)
def test_a_bad_line_names_its_cause_and_costs_no_other(line, cause):
    assert cause in refusal(line, "influx")
    rows = decode(f"# note\r\nw t=1\r\n\r\n{line}\r\nw t=3", "influx", fields={"t": "float"})
    assert outline(rows, "t") == [1.0, "bad", 3.0]
    assert (rows[1].line, rows[1].payload) == (4, line.encode())


def test_a_stamp_of_any_precision_and_the_receipt_for_none():
    lines = "\n".join(f"w t=1 1772445600{'0' * zeros}" for zeros in (0, 3, 6, 9))
    assert times(lines + "\nw t=1", "influx") == ["2026-03-02T10:00:00.000Z"] * 4 + [
        "1970-01-01T00:00:00.000Z"
    ]


def test_the_key_is_the_series_whatever_the_order_of_its_tags():
    first, second = data("w,b=2,a=1 t=1\nw,a=1,b=2 t=1", "influx")
    assert first == second == {"measurement": "w", "series": "w,a=1,b=2"}


@pytest.mark.parametrize("format_", ["influx", "form"])
def test_an_empty_file_is_not_passed_over(format_):
    assert "empty" in refusal("\n", format_, fields={"t": "float"})


def test_a_failed_sensor_flags_only_its_field():
    (row,) = decode("w t=nan,h=40", "influx", fields={"t": "float", "h": "float"})
    assert (row.data["h"], row.flags) == (40.0, ("invalid:t",))


def escaped(text, marks):
    return "".join("\\" * (each in marks) + each for each in text)


def random_point(rng):
    def word():
        return "k" + "".join(rng.choices('ab ,="\\é#', k=rng.randint(0, 4))) + "z"

    measurement, stamp = word(), rng.randrange(2**62)
    tags = {f"t{word()}": word() for _ in range(rng.randint(0, 3))}
    values = rng.randint(-(2**63), 2**63 - 1), rng.uniform(-1e9, 1e9), True, word()[:-1]
    fields = {word(): rng.choice(values) for _ in range(rng.randint(1, 4))}
    ways = {int: "{}i".format, float: repr, bool: str, str: lambda s: '"' + escaped(s, '"\\') + '"'}
    line = escaped(measurement, ", ")
    line += "".join(f",{escaped(n, ',= ')}={escaped(v, ',= ')}" for n, v in tags.items())
    pairs = ",".join(f"{escaped(n, ',= ')}={ways[type(v)](v)}" for n, v in fields.items())
    return f"{line} {pairs} {stamp}", {"measurement": measurement, "time": stamp} | tags | fields


def test_any_point_is_read_back_as_it_was_written():
    rng = random.Random(1)
    for line, point in (random_point(rng) for _ in range(2000)):
        assert parts(line) == point, line


def test_many_messages_give_what_each_gives_alone_however_they_are_damaged():
    rng, sent = random.Random(2), []
    for number in range(2000):
        line = (
            f'w,id=a{number % 7} t={number / 8},n={number}i,s="x y",b={"tF"[number % 2]} {number}'
        )
        at = rng.randrange(len(line))
        sent.append(
            (line[:at] + rng.choice(["", *'\n\r\0 ,="\\#i.', line[at]]) + line[at + 1 :]).encode()
        )
    fields = {"id": "str", "t": "float", "n": "int", "s": "str", "b": "bool"}
    assert assert_read_at_once_as_alone(decoder_for("influx", fields=fields), sent) > 300
    as_text = dict.fromkeys(fields, "str")
    assert assert_read_at_once_as_alone(decoder_for("influx", fields=as_text), sent) > 300
