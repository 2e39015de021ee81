import pytest

from feeds.plans.matching import captured_names, matcher
from tests.support.routing import Routing


@pytest.mark.parametrize(
    ("kind", "pattern", "topic", "expected"),
    [
        ("mqtt", "trucks/{depot}/#", "trucks/north/17/gps", {"depot": "north"}),
        ("mqtt", "trucks/{depot}/#", "trucks/north", {"depot": "north"}),
        ("mqtt", "trucks/{depot}/#", "trucks", None),
        ("mqtt", "trucks/#", "trucks2/a", None),
        ("mqtt", "#", "/any/thing", {}),
        ("mqtt", "#", None, None),
        ("mqtt", "a/+/c", "a//c", {}),
        ("mqtt", "a/+/c", "a/b/b/c", None),
        ("mqtt", "/rpi/{tower}", "/rpi/t1", {"tower": "t1"}),
        ("mqtt", "rpi/{tower}", "/rpi/t1", None),
        ("mqtt", "a.b", "axb", None),
        ("mqtt", "a", "A", None),
        ("mqtt", "a", "a\n", None),
        ("mqtt", "{a}-{b}-{c}.x", "-" * 5000, None),
        ("http", "endpoints/{name}", "/endpoints/temp", {"name": "temp"}),
        ("http", "/endpoints/{name}", "/endpoints/temp/more", None),
        ("file", "{site}_*.csv", "in/north_01.CSV", {"site": "north"}),
        ("file", "{site}_*.csv", "north_2026_01.csv", {"site": "north"}),
        ("file", "*.csv", "a.csv.tmp", None),
        ("file", "a+b?.csv", "a+b1.csv", {}),
        ("file", "logs/**/{name}.txt", "logs/a.txt", {"name": "a"}),
        ("file", "logs/**/{name}.txt", "logs/2026/01/a.txt", {"name": "a"}),
    ],
)
def test_patterns(kind, pattern, topic, expected):
    assert matcher([pattern], kind)(topic) == expected


def test_the_first_pattern_that_fits_decides():
    assert matcher(["x/{a}", "{b}/+", "{c}/#"], "mqtt")("y/z") == {"b": "y"}


@pytest.mark.parametrize("pattern", ["a/#/b", "a/{", "a/{}", "a/{b c}", "{a}/{a}", "a}"])
def test_a_faulty_pattern_is_refused(pattern):
    with pytest.raises(ValueError, match=r"braces|last"):
        captured_names(pattern)


def test_a_name_with_dots_takes_several_levels():
    match = matcher(["z/{name...}/state", "z/{name...}"], "mqtt")
    topics = "z/barn/loft/state", "z/barn/loft", "z/porch", "z/"
    assert [match(topic) for topic in topics] == [
        *({"name": name} for name in ("barn/loft", "barn/loft", "porch")),
        None,
    ]
    assert matcher(["{path...}.csv"], "file")("north/a/b.CSV") == {"path": "north/a/b"}
    assert matcher(["{site}/{rest...}"], "file")("north/a/b") == {"site": "north", "rest": "a/b"}


def test_an_ignored_topic_is_no_dead_letter_and_is_free_for_another_feed():
    routing = Routing("""
        feeds:
          most: {from: broker, match: ["z/#", "!z/bridge/#", "!**/set"], fields: {n: int}}
          log: {from: broker, match: z/bridge/log, fields: {n: int}}
          rest: {from: most, match: "!z/b"}
    """)

    def outcome(topic, payload='{"n": 1}'):
        sent = routing.send(payload, source="broker", topic=topic)
        return [each.feed for each in sent.readings], sent.dead_messages

    assert outcome("z/a") == (["most", "rest"], 0)
    assert outcome("z/b") == (["most"], 0)
    assert outcome("z/a/set", "ON") == outcome("z/bridge/state", "up") == ([], 0)
    assert outcome("z/bridge/log") == (["log"], 0)
    assert outcome("z/bridge/log", "up") == outcome("other") == ([], 1)


def test_ignoring_alone_takes_all_else():
    match = matcher(["!a/#"], "mqtt")
    assert [match(topic) for topic in ("a/b", "b", None)] == [None, {}, {}]
