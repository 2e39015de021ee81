"""What edits and the commands that read history make of relays."""

from contextlib import aclosing

import pytest

from app.changes.edit import Edit
from app.changes.sources import judge_sources
from app.cli.outline import Outline
from app.history.dead.letters import Choice
from app.history.dead.search import Search
from app.history.export.records import ExportFilter
from app.history.export.saving import save
from app.history.extents import locate
from app.history.ranges import Range
from app.history.raw import RawHistory
from app.output.progress import Progress
from app.project import load_worker_project
from models.history import Deployment
from models.identities import Identities
from models.notices import RetireEdge, encode_notice
from models.raw import SHIPMENT
from models.readings import Beat
from models.status import ROUTE_STATUS, EdgeStatus, SourceStatus
from tests.relays.test_workers import HOUR, NOW, heartbeat, messages, shipped
from tests.support.topics import create_topic, produce

SOURCES = {"s": {"type": "tcp", "listen": "127.0.0.1:1"}}
WITH_RELAY = SOURCES | {"shops": {"type": "relay", "listen": "127.0.0.1:2", "edges": ["hq"]}}


@pytest.fixture
def ship(kafka, name):
    def to_raw(*records):
        create_topic(kafka, f"{name}.raw", 1)
        produce(kafka, f"{name}.raw", [("e", record) for record in records])

    return to_raw


async def test_a_source_may_be_added_that_an_edge_has_started_already(write_config, kafka, name):
    first = Edit(load_worker_project(write_config({"sources": SOURCES})), [], 1000).succession
    running = Deployment(1000, "", {}, {}, {}, 1, 2, [], first.parts, first.removed)
    status = EdgeStatus("hq", NOW, sources={"s": SourceStatus(), "shops": SourceStatus()})
    create_topic(kafka, f"{name}.route-state", 1)
    produce(kafka, f"{name}.route-state", [("status/edge/hq", ROUTE_STATUS.encode(status))])

    edit = Edit(load_worker_project(write_config({"sources": WITH_RELAY})), [running], 2000)
    await judge_sources(edit)

    assert [(it.verdict, it.notes) for it in edit.changes] == [("kept", []), ("new", [])]
    assert edit.refusal is None


async def test_a_backlog_that_comes_after_its_edge_was_retired_passes_time(write_config, ship):
    """In a worker it does, as nothing is then known to have overtaken it."""
    new = shipped(0, [heartbeat(NOW)], "b", epoch=2, total=0, moves=1)
    old = shipped(0, [heartbeat(NOW - HOUR)], "a", at=NOW - HOUR, held=HOUR, total=0)
    ship(SHIPMENT.encode(new), encode_notice(RetireEdge()), SHIPMENT.encode(old))
    config, progress = Outline(write_config({"sources": WITH_RELAY})).config, Progress(quiet=True)

    extent = await locate(config, [f"{config.name}.raw"], Range(), progress)
    async with aclosing(RawHistory(config, progress, Identities()).entries(extent)) as entries:
        listened = [it.listened async for it in entries if isinstance(it, Beat)]

    assert listened == [{"s": 5000}, {}, {"s": 5000}]


@pytest.mark.parametrize("asked", [{"edges": ["hq"]}, {"sources": ["shops"]}], ids=str)
async def test_a_search_by_a_relays_name_says_why_it_finds_nothing(
    asked, write_config, ship, kafka, name, tmp_path, capsys
):
    ship(SHIPMENT.encode(shipped(0, messages(0, 3), "hq")))
    create_topic(kafka, f"{name}.dead", 1)
    outline = Outline(write_config({"sources": WITH_RELAY}), "sources")

    async def export(**chosen):
        selection, file = ExportFilter({}, **chosen), tmp_path / "raw.jsonl"
        count = await save(outline.config, selection, Range(), file, "jsonl")
        return count, "what a relay passes on" in capsys.readouterr().err

    assert await export(edges=["e"]) == (3, False)
    assert await export(**asked) == (0, True)
    search = Search(outline, Range(), Choice(**asked), Progress(quiet=True))
    assert [letter async for letter in search.found()] == []
    assert "what a relay passes on" in search.progress.notes[0]
