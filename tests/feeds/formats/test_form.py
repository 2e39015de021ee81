import random
from urllib.parse import urlencode

import pytest

from feeds.formats.form import parse_form, posted_form
from tests.support.decoding import assert_read_at_once_as_alone, data, decode, decoder_for, outline

FIELDS = {"id": "str", "lat": "float"}


@pytest.mark.parametrize(
    "sent",
    [
        "id=van+7&lat=10.5",
        "?id=van%207&LAT=10.5&\r\n",
        "/track?id=van+7&lat=1&lat=10.5",
        "http://127.0.0.1:5055/?live&id=van+7&lat=10%2C5",
        '{"id": "van 7", "lat": "10.5"}',
    ],
)
def test_a_body_a_query_a_url_and_what_an_edge_stores_are_one_reading(sent):
    assert data(sent, "form", fields=FIELDS) == [{"id": "van 7", "lat": 10.5}]


def test_a_line_that_is_no_form_costs_no_other_and_is_not_quoted():
    rows = decode("id=a\nsecret words\nid=b&lat=\n", "form", fields=FIELDS)
    assert outline(rows, "id") == ["a", "bad", "b"]
    assert "secret" not in rows[1].reason


@pytest.mark.parametrize("body", [b'{"a":"b=c"}', b"w,a=b t=1", b"w t=1", b"<a b='c'/>", b"21.5"])
def test_other_bodies_are_no_forms_though_curl_says_so(body):
    assert posted_form(body, "application/x-www-form-urlencoded") is None


def test_any_form_is_read_back_as_it_was_written():
    rng, sent = random.Random(1), []
    for _ in range(1000):
        names = ["id", *("".join(rng.choices("a &=%+?/é\n", k=3)) for _ in range(3))]
        form = {n: "".join(rng.choices("1 &=%+#é\n;", k=rng.randint(0, 5))) for n in names}
        written = urlencode(rng.sample(list(form.items()), len(form)))
        assert parse_form(written) == form
        at = rng.randrange(len(written))
        sent.append((written[:at] + rng.choice("\n\0 &=%{?") + written[at:]).encode())
    assert assert_read_at_once_as_alone(decoder_for("form", fields=FIELDS), sent) > 500


def test_the_plus_of_a_stamps_offset_need_not_be_escaped():
    assert parse_form("a=2026-03-02T10:00:00+01:00&b=2026-03-02+10:00+0530&c=2026-03-02+10:00") == {
        "a": "2026-03-02T10:00:00+01:00",
        "b": "2026-03-02 10:00+0530",
        "c": "2026-03-02 10:00",
    }
