"""Operators' trouble. Each kind that Headwater must speak of lasts until the pager has heard."""

import json
import threading
import time
from contextlib import ExitStack, contextmanager
from functools import partial

from tests.chaos import faults
from tests.chaos.faults import WORKER_LINKS, Kind
from tests.chaos.fridges import DRIFTERS, ROAMERS
from tests.chaos.shop import AFTER_S, LIMITS, SILENT_S
from tests.chaos.site import EDGES, SESSION_S, SPARE, WORKERS
from tests.support import wait_for

_HOUR_S = 3600


@contextmanager
def change_edges(scene, _):
    edges = scene.fridges.edges
    with scene.fridges.turn:
        edges |= {key: EDGES[1 - EDGES.index(edges[key])] for key in ROAMERS}
    yield


@contextmanager
def change_edges_unwatched(scene, _):
    """The workers then find each edge's half of the story in another partition."""
    with ExitStack() as away:
        for worker in WORKERS:
            away.enter_context(faults.kill(scene, worker))
        with change_edges(scene, None):
            yield


@contextmanager
def step_device_clock(seconds, scene, key):
    scene.fridges.clocks[key] = seconds
    scene.told.wait("wrong_clock", example=key)
    yield
    scene.fridges.clocks[key] = 0


@contextmanager
def refuse(status, scene, _):
    scene.site.erp.answer = lambda request: status
    scene.told.wait("sink_failing", sink="erp")
    yield
    scene.site.erp.answer = lambda request: 200


@contextmanager
def hang_sink(scene, _):
    mended = threading.Event()
    scene.site.erp.answer = lambda request: mended.wait() and 503
    try:
        scene.told.wait("sink_failing", sink="erp")
        yield
    finally:
        scene.site.erp.answer = lambda request: 200
        mended.set()


@contextmanager
def fill_spool(scene, edge):
    def is_full():
        status = scene.site.processes.run(
            "status", "--edge", config=scene.site.config, env={"ID": edge}
        )
        return "spool_full" in status.stdout

    began = time.time()
    with faults.cut(scene, f"{edge}-kafka"):
        scene.fridges.edges["ballast"], scene.fridges.ballast = edge, 10
        wait_for(is_full, "a full spool")
        scene.fridges.ballast = 0
        yield
    scene.told.wait_until_fired("spool_full", began, edge=edge)


@contextmanager
def break_lookup(text, scene, _):
    (scene.site.folder / "limits.csv").write_text(text)
    scene.told.wait("lookup_failing", lookup="limits")
    yield
    (scene.site.folder / "limits.csv").write_text(LIMITS)


@contextmanager
def forget_sessions(scene, _):
    """Its queues go too, and so does what is published before the edges subscribe again."""
    broker, before = scene.site.fridge_broker, scene.told.losses()
    with scene.fridges.turn:
        broker.kill()
        (broker.folder / "mosquitto.db").unlink(missing_ok=True)
        yield
        broker.start()
    for edge in EDGES:
        wait_for(lambda e=edge: scene.told.losses().get(e) != before.get(e), f"{edge}'s data_lost")
    scene.forgettings.append((scene.round_began, time.time()))


@contextmanager
def flag(name, scene, _):
    (scene.site.folder / name).touch()
    yield
    (scene.site.folder / name).unlink(missing_ok=True)


@contextmanager
def block_once(scene, _):
    (scene.site.folder / "slow-seconds").write_text(json.dumps(SESSION_S + 2))
    with flag("slow-once", scene, None):
        wait_for(lambda: not (scene.site.folder / "slow-once").exists(), "the function's call")
        yield


@contextmanager
def hang_agent(scene, _):
    with flag("hang", scene, None):
        scene.told.wait("stage_stuck", stage="plugins")
        yield


_EVERY_WORKER = (*WORKERS, SPARE, *WORKER_LINKS)
_AN_EDGE = ("{}-kafka", "{}-mqtt", "{}-clock", "ballast", "fridge-broker")

TROUBLES = [
    Kind("devices change edges", change_edges, ("roamers",)),
    Kind(
        "devices change edges with no worker",
        change_edges_unwatched,
        ("roamers",),
        (SILENT_S + 2, SILENT_S + 4),
        _EVERY_WORKER,
    ),
    Kind("a device's clock steps back", partial(step_device_clock, -6 * _HOUR_S), DRIFTERS),
    Kind("a device's clock steps forward", partial(step_device_clock, 6 * _HOUR_S), DRIFTERS),
    Kind("a sink refuses everything", partial(refuse, 400), ("erp",)),
    Kind("a sink hangs", hang_sink, ("erp",)),
    Kind("a spool fills", fill_spool, EDGES, (AFTER_S + 2, AFTER_S + 4), _AN_EDGE),
    Kind("a lookup is emptied", partial(break_lookup, "id,max\n"), ("limits",)),
    Kind("a lookup has a bad cell", partial(break_lookup, f"{LIMITS}spare,5C\n"), ("limits",)),
    Kind("a broker forgets its sessions", forget_sessions, ("fridge-broker",)),
    Kind("a function is slow", partial(flag, "slow"), ("function",), (4, 8)),
    Kind("a function blocks past the session", block_once, ("function",)),
    Kind("an agent hangs", hang_agent, ("agent",)),
]
