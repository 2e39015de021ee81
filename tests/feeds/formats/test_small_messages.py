"""Small messages are read a batch at a time, with the results that each would give alone."""

import json
import random
from dataclasses import replace

import pytest

from feeds.messages import Messages
from tests.support.routing import T0, Outcome, Routing, message

FIELDS = "key: id, time: at, fields: {id: str, temp: float}"
IDS = ["a", "b", "", '"c,d"', '"e', "#7", "id", "Total", "é"]
STAMPS = ["2026-01-01 00:00", "1767225600", "01/02/2026", "13/01/2026", "46023.5", "", "at"]
TEMPS = ["4", "4.5", "1.234", '"1,234"', "4,5", "n/a", "", "temp"]
HEADS = ["id,at,temp", "\ufeffID;At (UTC+1);Temp", "id,at CET,temp", "id,at", "title", "# a note"]


def assert_alike(format_, messages):
    config = f"feeds: {{f: {{from: inbox, format: {format_}, {FIELDS}}}}}"
    together, alone = Routing(config), Routing(config)
    plan = alone.feeds.plans["f"]
    rows, _ = plan.decoder.format.read_small(
        *zip(*((p, m.attributes) for p, m in messages), strict=True)
    )
    assert len(messages) / 20 < len(set(rows)) < len(messages)
    plan.decoder = replace(plan.decoder, format=replace(plan.decoder.format, read_small=None))
    found, expected = (
        Outcome(each.router.route(Messages.of(messages), each.seen)) for each in (together, alone)
    )
    assert found.readings == expected.readings
    assert found.dead == expected.dead
    assert found.counts("f") == expected.counts("f")


@pytest.mark.parametrize("way", ["with its header", "tailed", "with no header"])
def test_a_row_of_csv(way):
    choose, messages = random.Random(7).choice, []
    for offset in range(1500):
        head = choose(HEADS[:3] * 3 + HEADS)
        cells = [choose(each[:2] * 3 + each) for each in (IDS, STAMPS, TEMPS)]
        text = (";" if ";" in head else ",").join(cells) + choose(["", "\n", "\r\n", "\n\n", ","])
        text = head + choose(["\n", "\r\n"]) + text if way == "with its header" else text
        attributes = {"file.header": head} if way == "tailed" else None
        messages.append(message(text, "inbox", offset, attributes=attributes, received=2 * T0))
    bare = "{csv: {header: false, columns: [id, at, temp]}}"
    assert_alike(bare if way == "with no header" else "csv", messages)


@pytest.mark.parametrize("options", ["records: data", 'records: "data.p-{id}"', "zip: [at, temp]"])
def test_a_few_records(options):
    choose, messages = random.Random(7).choice, []
    for offset in range(300):
        numbers = range(choose([0, 1, 1, 2, 5, 40]))
        items = [{"id": choose([*"abcdef", None]), "at": T0 + n, "temp": n} for n in numbers]
        items += choose([[]] * 5 + [[7]])
        sent = {"data": {f"p-{n}": it for n, it in enumerate(items)} if "{" in options else items}
        if "zip" in options:
            sent = {"id": choose([*"abc", None]), "at": [T0 + n for n in numbers], "temp": items}
        text = json.dumps(sent)
        messages.append(message(choose([text] * 8 + [text * 2, text[:-1]]), "inbox", offset))
    assert_alike(f"{{json: {{{options}}}}}", messages)
