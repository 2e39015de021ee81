import ast
import re
import sys
import tracemalloc
from datetime import UTC, datetime

import pytest

from models.expressions import (
    Binding,
    ExpressionError,
    check,
    check_condition,
    check_template,
    key_text,
    plugins,
    reading_scope,
    split_aggregates,
    trace,
)
from models.readings import Meta, Reading
from tests.support.expressions import of_data

NOON = datetime(2026, 7, 1, 12, tzinfo=UTC)
FIELDS = {
    "speed": ("int", 70),
    "temp": ("float", 9.25),
    "name": ("str", "Lane Departure"),
    "door": ("bool", True),
    "seen": ("time", NOON),
    "raw": ("bytes", b"\x01\xff"),
    "gone": ("float", None),
    "unsure": ("bool", None),
    "sky": ({"foggy": "bool", "wind speed": "float"}, {"foggy": True, "wind speed": 3.0}),
    "zone": ({"name": "str"}, None),
    "extra": ("any", {"list": [1, "two"]}),
    "pm2.5": ("float", 12.0),
    "from": ("str", "+44"),
    "\u00b5g": ("int", 4),
}
SHAPE = {name: type_ for name, (type_, _) in FIELDS.items()}
DATA = {name: value for name, (_, value) in FIELDS.items()}
META = Meta("e1", "s", 1000, 3500, topic="a/b/c", tags={"site": "n"}, attributes={"x.y": "7"})


def value_of(text, checker=check, data=DATA, **functions):
    return checker(text, reading_scope(SHAPE, functions)).function(
        Reading("f", "k1", 0, data, META)
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("gone + 1", None),
        ("zone.name.lower()", None),
        ("speed / 0", None),
        ("speed % 0", None),
        ("unsure and false", False),
        ("unsure and true", None),
        ("unsure or door", True),
        ("not unsure", None),
        ("1 if unsure else 2", None),
        ("gone not in [1, 2]", None),
        ("speed in [gone, 1]", None),
        ("speed not in []", True),
        ("zone is null and sky is not None", True),
        ("door is True", True),
        ("coalesce(gone, 0)", 0.0),
        ("int(coalesce(sky.foggy, 0))", 1),
        ("speed > 60 and speed & 2", True),
        ("0 < temp <= 9.25 < speed", True),
        ("speed ** 2", 4900),
        ("2 ** -1", 0.5),
        ("(-8) ** 0.5", None),
        ("9223372036854775807 + 1", None),
        ("1e308 * 10", None),
        ("round(temp, 1)", 9.2),
        ("max(speed, temp)", 70.0),
        ("math.floor(temp)", 9),
        ("int('61.0') + int('ff', 16)", 316),
        ("float('nan')", None),
        ("bool('off')", False),
        ("str(seen)", "2026-07-01T12:00:00.000Z"),
        ("name.lower().startswith(('x', 'lane'))", True),
        ("'Dep' in name", True),
        ("meta.topic.split('/')[-1]", "c"),
        ("meta.topic.split('/')[3]", None),
        ("'b' in meta.topic.split('/')", True),
        ("name[:4]", "Lane"),
        ("{'Lane Departure': 2, 'Overspeed': 2.5}[name]", 2.0),
        ("{1: 'low', 2: 'high'}.get(speed, 'off')", "off"),
        ("['N', 'E', 'S', 'W'][speed // 45]", "E"),
        ("['N', 'E'][speed]", None),
        (r"extract(name, ' (\w+)')", "Departure"),
        ("raw[1]", 255),
        ("raw.hex()", "01ff"),
        ("f'{key}-{temp:.1f}'", "k1-9.2"),
        ("f'{key}-{gone}'", None),
        ("round(distance([51.5074, -0.1278], [48.8566, 2.3522]) / 1000)", 344),
        ("meta.ingested - meta.received", 2.5),
        ("seen + 90 > '2026-07-01T12:01Z'", True),
        ("hour(seen, 'Europe/London') - seen.hour", 1),
        ("weekday(seen)", 2),
        ("date(seen) + ' ' + date(seen, 'Pacific/Auckland')", "2026-07-01 2026-07-02"),
        ("time(timestamp(seen))", NOON),
        ("meta.tags.site + meta.attributes['x.y']", "n7"),
        ("meta.tags.get('absent', 'none')", "none"),
        ("'site' in meta.tags", True),
        ("extra.list[0] + 1", 2),
        ("extra.list[1] > 1", None),
        ("field('pm2.5') + sky['wind speed'] + \u00b5g", 19.0),
        ("from", "+44"),
        ("speed >\n  60", True),
    ],
)
def test_values(text, expected):
    found = value_of(text)
    assert (found, type(found)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sped > 1", "did you mean 'speed'"),
        ("sky.fogy", "did you mean 'foggy'"),
        ("name == Normal", "put text in quotes"),
        ("name > 3", "compares text with a whole number"),
        ("speed == '70'", "remove the quotes"),
        ("speed in ['70']", "compares a whole number with text"),
        ("temp == None", "write `is None`"),
        ("name == 'a' or 'b'", "where true or false is needed"),
        ("speed == 1 or 2", "where true or false is needed"),
        ("not zone", "test it with `is None`"),
        ("temp", "is a number, where true or false"),
        ("speed = 3", "write == to compare"),
        ("door && door", "write and, or"),
        ("meta.time - seen > 5m", "seconds for time"),
        ("from == 'x'", "field\\('from'\\)"),
        ("coalesce(name, 0) == 0", "different types"),
        ("mean(temp) > 1", "go in a rule's `compute`"),
        ("abs(name) > 1", "it takes"),
        ("hour(seen, 'Mars/Base') > 1", "unknown time zone"),
        ("seen > 'noon'", "is not a time"),
        ("matches(name, '(a')", "bad regular expression"),
        ("matches(name, name)", "cannot come from data"),
        (" ", "is empty"),
    ],
)
def test_faults_name_the_cause_and_the_way_out(text, message):
    with pytest.raises(ExpressionError, match=message):
        value_of(text, check_condition)


@pytest.mark.parametrize(
    "text",
    [
        "__import__('os')",
        "open('x')",
        "eval('1')",
        "getattr(name, 'x')",
        "name.__class__",
        "extra.__class__",
        "name.format(speed)",
        "'%999999999d' % speed",
        "name.ljust(10)",
        "(lambda: 1)()",
        "[x for x in name]",
        "(x := 1)",
        "().__class__.__bases__",
        "abs.__self__",
        "d",
        "_x_type(speed)",
        "f'{name.__class__}'",
        "f'{name!r}'",
        "f'{speed:{speed}}'",
        "f'{speed:999999999}'",
        "f'{speed:c}'",
        "abs(*name)",
        "{**sky}['foggy']",
        "{name: 1}[name]",
        "[1, 2][0:1]",
        "speed; speed",
        "await speed",
        "1j",
        "1e999",
        "9" * 30,
        "9" * 5000,
        r"'\ud800'",
        "name\0",
        "(" * 500 + "1" + ")" * 500,
        "-" * 20_000 + "1",
        "+".join(["1"] * 10_000),
        "abs(" * 60 + "1" + ")" * 60,
        "1 or " * 20_000 + "1",
    ],
    ids=lambda text: repr(text[:30]),
)
def test_what_is_outside_the_language_is_refused(text):
    with pytest.raises(ExpressionError):
        value_of(text)


@pytest.mark.parametrize(
    "text",
    [
        "9 ** 9 ** 9 ** 9",
        "speed ** 999999999999",
        "1 << 999999999999",
        "name * 999999999999",
        "name * 1000 * 1000 * 1000",
        "name.zfill(999999999999)",
        "name" + ".replace('', name)" * 12,
        "exp(99999)",
        "seen + 1e300",
        "int('9' * 900000)",
        "extract('a' * 50000 + '!', '^(a+)+$')",
    ],
)
def test_huge_results_give_none_without_being_built(text):
    value_of("matches(name, 'loads the library')")
    tracemalloc.start()
    try:
        assert value_of(text) is None
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


def test_rounding_to_absurd_places_is_quick():
    assert value_of("round(speed, -999999999999)") == 0


def test_source_grows_in_proportion_to_the_text():
    text = "door"
    for _ in range(12):
        text = f"(0 < ({text} in [door, unsure]) < 2)"
    assert len(check(text, reading_scope(SHAPE, {})).source) < 50 * len(text)


def test_text_in_names_and_literals_never_becomes_code():
    hostile = "')}{0}\" + __import__('os') #\n"
    scope = reading_scope({hostile: {hostile: "str"}}, {})
    checked = check(f"field({hostile!r})[{hostile!r}] in [{hostile!r}]", scope)
    assert of_data(checked)({hostile: {hostile: hostile}}) is True
    names = {node.id for node in ast.walk(ast.parse(checked.source)) if isinstance(node, ast.Name)}
    assert all(re.fullmatch(r"d_0[0-9a-f]+|_v\d+|_x_\w+", name) for name in names)


def test_an_expression_can_be_the_source_of_a_name():
    scope = reading_scope(SHAPE, {})
    scope = scope.with_names({"double": Binding("float", check("temp + temp", scope).source)})
    assert of_data(check("speed - double", scope))(DATA) == 51.5


def test_names_and_paths():
    checked = check("sky.foggy and speed > 1 and meta.tags.site == 'n'", reading_scope(SHAPE, {}))
    assert checked.names == {"sky", "speed", "meta"}
    assert checked.paths == ("sky.foggy", "speed", "meta.tags.site")


def test_a_plugin_function_is_typed_by_its_annotation():
    def fahrenheit(celsius) -> float | None:
        return round(celsius * 1.8 + 32)

    assert value_of("f(temp)", f=fahrenheit) == 49.0
    assert value_of("f(gone)", f=fahrenheit) is None
    with pytest.raises(ExpressionError, match="compares a number with text"):
        value_of("f(temp) == 'x'", f=fahrenheit)
    with pytest.raises(ExpressionError, match="does not take 2 arguments"):
        value_of("f(temp, 1)", f=fahrenheit)


def mislabelled(_) -> int:
    return "text"


def endless(value):
    return endless(value)


@pytest.mark.parametrize(
    "function",
    [lambda _: 1 / 0, lambda _: object(), lambda _: "\ud800", mislabelled, endless, sys.exit],
)
def test_a_failing_plugin_function_gives_none_and_is_logged_sparingly(
    function, caplog, monkeypatch
):
    monkeypatch.setattr(plugins, "calls", plugins.Calls())  # They are counted for the process.
    call = of_data(check("f(speed)", reading_scope(SHAPE, {"f": function})))
    assert [call(DATA) for _ in range(100)] == [None] * 100
    assert len(caplog.records) == 7


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{key} is at {temp} C", "k1 is at 9.25 C"),
        ("{temp * 2:.0f} {{as is}} {name[0:4]}", "18 {as is} Lane"),
        ("{gone:.1f}, {'a:}' if door else ''}", "None, a:}"),
        ("it's {seen:%H:%M}, {seen}", "it's 12:00, 2026-07-01T12:00:00.000Z"),
        ("{coalesce(gone, 'n/a')} {coalesce(temp, 'n/a'):.0f}", "n/a 9"),
        ("", ""),
    ],
)
def test_messages(template, expected):
    assert value_of(template, check_template) == expected


@pytest.mark.parametrize(
    "template", ["{temp", "{name:.1f}", "{temp:.9999999f}", "{seen:%9999999Y}", "{name.__class__}"]
)
def test_bad_messages_are_refused(template):
    with pytest.raises(ExpressionError):
        value_of(template, check_template)


def test_braces_in_data_stay_text_and_only_values_are_escaped():
    assert value_of("{name}", check_template, DATA | {"name": "{speed}"}) == "{speed}"
    escaped = check_template("a/{name}", reading_scope(SHAPE, {}), escape=str.upper)
    assert of_data(escaped)(DATA) == "a/LANE DEPARTURE"


def test_aggregates_are_split_from_the_rest():
    outer, calls = split_aggregates(
        "min(max(a + 1) - min(a), 5) / count(*)", ["min", "max", "count"]
    )
    assert outer == "min(_a0 - _a1, 5) / _a2"
    assert calls == [("_a0", "max", ["a + 1"]), ("_a1", "min", ["a"]), ("_a2", "count", [])]


def test_keys():
    values = [17, 17.0, "17", 1.5, True, "", None, NOON]
    texts = ["17", "17", "17", "1.5", "true", None, None, "2026-07-01T12:00:00.000Z"]
    assert list(map(key_text, values)) == texts


def test_a_condition_is_traced_as_an_outline():
    parts = trace("speed > temp + 1 and not sky.foggy", reading_scope(SHAPE, {}))
    assert [(depth, part.text, of_data(part)(DATA)) for depth, part in parts[1:]] == [
        (1, "speed > temp + 1", True),
        (2, "speed", 70),
        (2, "temp + 1", 10.25),
        (3, "temp", 9.25),
        (1, "not sky.foggy", False),
        (2, "sky.foggy", True),
    ]
