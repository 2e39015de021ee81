import pytest

from tests.support.decoding import data, decoder_for, envelope, has, refusal, times

FIELDS = {"site": "str", "id": "str", "temp": "float"}
CLEAN = [
    {"site": "Z\u00fcrich", "id": "a", "temp": 1.5},
    {"site": "Z\u00fcrich", "id": "b", "temp": None},
]
TEXT = (
    '<log xmlns="urn:x" site="Z\u00fcrich"><!-- c --><all>'
    '<r id="a"><temp unit="C"> 1.5 </temp></r><r id="b"><temp/></r></all></log>'
)


@pytest.mark.parametrize(
    "payload",
    [
        TEXT,
        TEXT.encode("utf-16"),
        ('\n<?xml version="1.0"?>' + TEXT + "\0").encode("utf-8-sig"),
        ('<?xml version="1.0" encoding="ISO-8859-1"?>' + TEXT).encode("latin-1"),
        ('<?xml version="1.0" encoding="ISO-8859-1"?>' + TEXT).encode(),
        '<L><Site>Z\u00fcrich</Site><R ID="a" Temp="1,5"/><R ID="b"/></L>',
    ],
)
def test_the_element_that_holds_the_fields_is_the_reading(payload):
    assert data(payload, "xml", fields=FIELDS) == CLEAN


def test_paths_reach_attributes_and_children():
    fields = {"unit": {"type": "str", "from": "temp.unit"}, "x": {"type": "int", "from": "at.x"}}
    sent = '<r><temp unit="C">1</temp><at><x>4</x></at></r>'
    assert data(sent, {"xml": {"records": "r"}}, fields=fields) == [{"unit": "C", "x": 4}]


def test_a_row_can_be_cut_out():
    decoder = decoder_for("xml", fields=FIELDS)
    first, _ = decoder.records(TEXT.encode(), envelope())
    assert [row.data for row in decoder.decode(decoder.original(first, 0), envelope())] == CLEAN[:1]


def test_refusals_name_their_cause():
    assert "not valid XML" in refusal(TEXT[:-3], "xml", fields=FIELDS)
    assert "any of the feed's fields" in refusal("<html><p>502</p></html>", "xml", fields=FIELDS)


def test_travel_advisories(samples):
    feed = (samples / "rss/travel_advisories_excerpt.xml").read_bytes()
    items = data(feed, "rss")
    assert [(item["country"], item["country_tag"], item["level"]) for item in items] == [
        ("Saudi Arabia", "SA", 3),
        ("Cambodia", "KH", 2),
        ("North Macedonia", "MK", 1),
        ("Suriname", "NS", 1),
    ]
    assert "<b>Cambodia </b>" in items[1]["description"]
    assert times(feed, "rss")[0] == "2026-09-15T00:00:00.000Z"
    assert "cut short" in refusal(feed[:2000], "rss")


def test_atom():
    entry = "<id>urn:1</id><title>A &amp; B</title><updated>2026-01-01T00:00:00Z</updated>"
    feed = f'<feed xmlns="http://www.w3.org/2005/Atom"><entry>{entry}</entry></feed>'
    has(data(feed, "rss")[0], guid="urn:1", title="A & B", level=None)
    assert times(feed, "rss") == ["2026-01-01T00:00:00.000Z"]
