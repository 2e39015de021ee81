"""What becomes of the route stage's and the plugins' tables."""

import json
from pathlib import Path

import pytest
from aiokafka import TopicPartition

from agents.route.strays import STRAYS_TABLE, Strays
from app.project import load_worker_project
from app.repartition import route
from app.repartition.plugins import move_plugins
from app.repartition.route import RawTopic, move_route
from app.repartition.states import TaskState
from app.worker.assembly import assemble
from clients.kafka import partition_of
from clients.kafka.metadata import TopicState
from feeds.fields.local_time import LastRow, LastRows
from feeds.memory.births import Birth, Births
from feeds.memory.unique import Seen
from feeds.streaks import Streaks, Subject
from models.faults import UserError
from models.status import ROUTE_STATUS, EdgeStatus

# Their partitions of 3 and of 5: harbour 2 and 3, hill 2 and 0, bridge 1 and 0.
EDGES = {2: ["harbour", "hill"], 1: ["bridge"]}


def pieces_of(share):
    return {key: piece for key, piece in share.changes() if piece}


def restored(share, state, table):
    share.restore(state.tables[table])
    return share


def route_state(number):
    state = TaskState({TopicPartition("raw", number): 10 + number})
    seen, births, rows, streaks = Seen(), Births(), LastRows(), Streaks()
    for edge in EDGES.get(number, ()):
        state.tables["status"][f"edge/{edge}".encode()] = ROUTE_STATUS.encode(EdgeStatus(edge, 0))
        state.tables["parts"][f"epoch/7/{edge}".encode() + bytes(4)] = edge.encode()
        seen.repeats("fridge", None, 1_000, len(edge), 0)
        births.session(node := f"{edge}/plant/press", 5)
        births.declare(node, "", Birth(5, {1: edge}))
        rows.put(f"ts/{edge}/a/b", LastRow(1, 2, True))
        streaks.extend(Subject("dead", edge, "inbox"), "a", 1, 1)
    shares = {"unique": seen, "births": births, "last_rows": rows, "streaks": streaks}
    state.tables.update({table: pieces_of(share) for table, share in shares.items()})
    return state


def test_what_is_known_of_an_edge_goes_to_its_new_task_alone():
    before = [route_state(number) for number in range(3)]
    before[1].offsets[TopicPartition("in", 4)] = 44
    raw = RawTopic("raw", TopicState("id", 5), dict.fromkeys(range(5), 0), [3], now=0)

    after = move_route(before, 5, raw)

    for state, edges in zip(after, [["bridge", "hill"], [], [], ["harbour"], []], strict=True):
        births, streaks = restored(Births(), state, "births"), restored(Streaks(), state, "streaks")
        assert sorted(state.tables["status"]) == [f"edge/{edge}".encode() for edge in edges]
        assert sorted(state.tables["parts"].values()) == [edge.encode() for edge in edges]
        assert sorted(births.online(node)[""].names[1] for node in births.entries) == edges
        assert sorted(subject.edge for subject, _ in streaks) == edges
        rows = restored(LastRows(), state, "last_rows").entries
        assert sorted(rows) == [f"ts/{edge}/a/b" for edge in edges]
        seen = restored(Seen(), state, "unique")
        assert all(seen.repeats("fridge", None, 1_000, len(edge), 0) for edge in edges)
    assert after[4].offsets == {TopicPartition("in", 4): 44}
    cursors = restored(Strays(), after[3], STRAYS_TABLE).cursors
    assert {number: cursor.offset for number, cursor in cursors.items()} == {0: 10, 1: 11, 2: 12}


async def test_every_table_of_the_core_stages_is_known_to_a_repartition():
    file = Path(__file__).parents[2] / "config" / "sense-hat.yaml"
    tables = set(assemble(load_worker_project(file), file).own_tables)

    others = {"rules", "order", "editions", "built_in_alerts", "claims"}
    assert tables - others == {*route.MOVES, *route.STAYING}


def table_with(row_keys, partitions=4):
    """Each row is given with the key of the event that wrote it."""
    states = [TaskState() for _ in range(4)]
    for event_key, row_key in row_keys:
        task = partition_of(event_key.encode(), partitions) % 4
        states[task].tables["t"][json.dumps(row_key).encode()] = event_key.encode()
    return states


@pytest.mark.parametrize("row_key", [str, int, lambda key: ["monday", key]])
@pytest.mark.parametrize(("before", "after"), [(4, 12), (6, 6)])
def test_a_plugins_row_follows_its_events(row_key, before, after):
    states = table_with(((str(n), row_key(str(n))) for n in range(50)), before)

    moved = move_plugins(states, 12, ["t"], [(4, 12), (6, 6)])

    found = {key: n for n, state in enumerate(moved) for key in state.tables["t"].values()}
    assert found == {b"%d" % n: partition_of(b"%d" % n, after) for n in range(50)}


def test_a_plugins_table_with_other_keys_is_refused_or_left():
    states = table_with((str(n), "total") for n in range(50))

    with pytest.raises(UserError, match="--leave-table t"):
        move_plugins(states, 12, ["t"], [(4, 12)])
    left = move_plugins(states, 12, [], [(4, 12)])
    assert [len(state.tables["t"]) for state in left] == [1] * 4 + [0] * 8
