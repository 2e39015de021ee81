import pytest

from edge.sources.envelope import Envelope
from tests.support.routing import parse_config

GIVEN = ("http.query.u", "http.query.a[]", "http.header.x-limit-d", "http.header.filename")
LONG = "0123456789abcdef"


def envelope(folder, feed, more="", keep=()):
    config = parse_config(f"feeds:\n  f: {{from: posts, {feed}}}\n{more}", folder)
    return Envelope(keep, config, "posts")


@pytest.mark.parametrize(
    ("feed", "more", "kept"),
    [
        ("fields: {u: str}", "", []),
        ("format: owntracks", "", ["http.query.u", "http.header.x-limit-d"]),
        ("format: raw, fields: {u: {type: str, from: http.query.u}}", "", GIVEN[::3]),
        ("key: \"meta.attributes['http.query.a[]']\"", "", ["http.query.a[]"]),
        ("", "  g: {from: f, where: \"meta.attributes['http.query.u']\"}", ["http.query.u"]),
        ("", "  g: {from: line, where: \"meta.attributes['http.query.u']\"}", []),
        ("", "rules: {r: {from: f, when: \"meta.attributes['http.query.u']\"}}", ["http.query.u"]),
        ("", "plugins: [site.py, absent.py]", ["http.header.filename"]),
    ],
)
def test_only_what_the_sources_readers_name_is_kept(tmp_path, feed, more, kept):
    (tmp_path / "site.py").write_text('name = meta.attributes.get("http.header.filename")')
    assert [*envelope(tmp_path, feed, more).attributes(dict.fromkeys(GIVEN, "x"))] == [*kept]


def test_a_query_gives_the_senders_names_and_owntracks_gives_no_reading(tmp_path):
    query = {"u": "ann", "T": "4", "k": "secret", "x1": "1"}
    feed = "fields: {temp: {type: float, from: t}}"
    assert envelope(tmp_path, feed, keep=["http.query.x*"]).reading(query) == {"T": "4", "x1": "1"}
    assert envelope(tmp_path, "format: owntracks").reading(query) is None


@pytest.mark.parametrize(
    ("feed", "keep", "shown"),
    [
        ("", [], 0),
        ("match: 'api/+/{id}'", [], 1),
        ("match: 'api/{a}/{b}'", [], 2),
        ("key: meta.topic", [], 2),
        ("format: raw", [], 2),
        ("", ["http.path"], 2),
    ],
)
def test_a_long_level_of_the_path_is_kept_only_if_it_is_read(tmp_path, feed, keep, shown):
    path = envelope(tmp_path, feed, keep=keep).path(f"/api/{LONG}1/{LONG}2")
    assert (path.count(LONG), len(set(path.split("/")))) == (shown, 4)
