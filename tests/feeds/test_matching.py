import pytest

from feeds.matching import captured_names, matcher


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
