"""Each kind of fault. One breaks its target on entry, and mends it on exit."""

import resource
import signal
import time
import urllib.error
from collections.abc import Callable
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial

import psutil

from tests.chaos.site import EDGES, SESSION_S, SPARE, WORKERS
from tests.support import wait_for
from tests.support.processes import family_of, http_get, survivors
from tests.support.waiting import TIMEOUT_S

BRIEF_S = (0.2, 3)
PAST_THE_SESSION_S = (SESSION_S + 1, SESSION_S + 3)
DAY_S = 86_400


@contextmanager
def kill(scene, name):
    _process(scene, name).kill()
    yield
    _process(scene, name).start()


@contextmanager
def pause(scene, name):
    _process(scene, name).pause()
    yield
    _process(scene, name).resume()


@contextmanager
def remove_worker(scene, name):
    _stop_cleanly(scene, name)
    yield
    _process(scene, name).start()


@contextmanager
def join_worker(scene, _):
    _process(scene, SPARE).start().wait_for_output("is ready")
    yield
    _stop_cleanly(scene, SPARE)


@contextmanager
def kill_in_restore(scene, name):
    _catch_restoring(scene.site.workers[name])
    with kill(scene, name):
        yield


@contextmanager
def remove_in_restore(scene, name):
    _catch_restoring(scene.site.workers[name])
    with remove_worker(scene, name):
        yield


@contextmanager
def join_in_restore(scene, name):
    """The newcomer waits behind a stalled link, and the restore is held up while it joins."""
    spare, links = scene.site.workers[SPARE], scene.site.links
    links[f"{SPARE}-kafka"].stall()
    spare.process.start()
    wait_for(lambda: _readiness(spare), "the spare worker to listen")
    _catch_restoring(scene.site.workers[name])
    links[f"{name}-kafka"].stall()
    links[f"{SPARE}-kafka"].mend()
    yield
    links[f"{name}-kafka"].mend()
    spare.process.wait_for_output("is ready")
    _stop_cleanly(scene, SPARE)


@contextmanager
def cut(scene, link):
    scene.site.links[link].cut()
    yield
    scene.site.links[link].mend()


@contextmanager
def stall(scene, link):
    scene.site.links[link].stall()
    yield
    scene.site.links[link].mend()


@contextmanager
def lose_replies(scene, link):
    """Requests land, and their sender never learns it."""
    scene.site.links[link].stall(replies_only=True)
    yield
    scene.site.links[link].cut()
    scene.site.links[link].mend()


@contextmanager
def fill_disk(scene, name):
    edge = _process(scene, name)
    complaints = edge.output().count("cannot write to")
    _, most = usual = resource.prlimit(edge.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(edge.pid, resource.RLIMIT_FSIZE, (edge.log.stat().st_size + 4096, most))
    wait_for(lambda: edge.output().count("cannot write to") > complaints, "a full spool")
    yield
    resource.prlimit(edge.pid, resource.RLIMIT_FSIZE, usual)


@contextmanager
def step_clock(seconds, scene, clock):
    edge = scene.site.edges[clock.removesuffix("-clock")]
    edge.set_clock(seconds)
    yield
    edge.set_clock(0)


@contextmanager
def kill_broker(scene, number):
    scene.site.brokers[number].kill()
    yield
    scene.site.brokers[number].start()


@contextmanager
def pause_broker(scene, number):
    with _paused(scene.site.brokers[number]):
        yield


@contextmanager
def kill_mosquitto(scene, _):
    """Just after it has saved, since it forgets all else, and with deliveries unacknowledged."""
    mosquitto, links = scene.site.mosquitto, [scene.site.links[link] for link in MQTT_LINKS]
    for link in links:
        link.stall()
    sent = len(scene.traffic.trucks)
    wait_for(lambda: len(scene.traffic.trucks) > sent, "more messages")
    with scene.traffic.turn:
        (saved := mosquitto.folder / "mosquitto.db").unlink(missing_ok=True)
        mosquitto.child.process.send_signal(signal.SIGUSR1)
        wait_for(saved.exists, "Mosquitto to save")
        mosquitto.kill()
        for link in links:
            link.cut()
            link.mend()
        yield
        mosquitto.start()


@contextmanager
def pause_mosquitto(scene, _):
    with _paused(scene.site.mosquitto):
        yield


@contextmanager
def kill_postgres(scene, _):
    with _paused(scene.site.postgres) as family:
        _signal(family, signal.SIGKILL)
    scene.site.postgres.child.kill()
    wait_for(lambda: not survivors(family), "PostgreSQL to end")
    yield
    scene.site.postgres.start()


@contextmanager
def pause_postgres(scene, _):
    with _paused(scene.site.postgres):
        yield


@dataclass(frozen=True)
class Kind:
    name: str
    strike: Callable
    targets: tuple
    lasts_s: tuple[float, float] = BRIEF_S
    # No two faults at once share a target, or one of these. {} stands for the target.
    also_needs: tuple[str, ...] = ()


WORKER_LINKS = tuple(f"{worker}-kafka" for worker in WORKERS)
UPLINKS = tuple(f"{edge}-kafka" for edge in EDGES)
MQTT_LINKS = tuple(f"{edge}-mqtt" for edge in EDGES)
CLOCKS = tuple(f"{edge}-clock" for edge in EDGES)
SQL_LINKS = ("workers-postgres",)
BROKERS = (0, 1, 2)

KINDS = [
    Kind("kill a worker", kill, WORKERS),
    Kind("kill a worker past its session", kill, WORKERS, PAST_THE_SESSION_S),
    Kind("pause a worker past its session", pause, WORKERS, PAST_THE_SESSION_S),
    Kind("remove a worker", remove_worker, WORKERS),
    Kind("join a worker", join_worker, (SPARE,)),
    Kind("kill a worker in a restore", kill_in_restore, WORKERS),
    Kind("remove a worker in a restore", remove_in_restore, WORKERS),
    Kind("join a worker in a restore", join_in_restore, WORKERS, (2, 4), (SPARE, "{}-kafka")),
    Kind("cut a worker from Kafka", cut, WORKER_LINKS, (0.2, SESSION_S + 3)),
    Kind("stall a worker's link to Kafka", stall, WORKER_LINKS, (0.2, SESSION_S + 3)),
    Kind("lose Kafka's replies to a worker", lose_replies, WORKER_LINKS),
    Kind("kill an edge", kill, EDGES),
    Kind("pause an edge", pause, EDGES),
    Kind("fill a spool's disk", fill_disk, EDGES),
    Kind("step an edge's clock forward", partial(step_clock, 40 * DAY_S), CLOCKS, (2, 8)),
    Kind("step an edge's clock back", partial(step_clock, -40 * DAY_S), CLOCKS, (2, 8)),
    Kind("cut an edge from Kafka", cut, UPLINKS),
    Kind("stall an edge's link to Kafka", stall, UPLINKS, (0.2, 8)),
    Kind("lose Kafka's replies to an edge", lose_replies, UPLINKS),
    Kind("cut an edge from Mosquitto", cut, MQTT_LINKS),
    Kind("stall an edge's link to Mosquitto", stall, MQTT_LINKS, (0.2, 8)),
    Kind("kill a broker", kill_broker, BROKERS, also_needs=("quorum",)),
    Kind("pause a broker", pause_broker, BROKERS, (2, 9), ("quorum",)),
    Kind("kill Mosquitto", kill_mosquitto, ("mosquitto",), also_needs=MQTT_LINKS),
    Kind("pause Mosquitto", pause_mosquitto, ("mosquitto",)),
    Kind("kill PostgreSQL", kill_postgres, ("postgres",)),
    Kind("pause PostgreSQL", pause_postgres, ("postgres",)),
    Kind("cut the workers from PostgreSQL", cut, SQL_LINKS),
    Kind("lose PostgreSQL's replies", lose_replies, SQL_LINKS),
]


def _process(scene, name):
    return (scene.site.workers | scene.site.edges)[name].process


def _stop_cleanly(scene, name):
    worker = scene.site.workers[name]
    wait_for(lambda: _readiness(worker), f"{name} to be far enough into its start to hear a signal")
    assert worker.process.stop() == 0, f"{name} did not stop cleanly"


def _readiness(worker):
    """What /readyz says, or nothing if the worker is not listening."""
    try:
        http_get(worker.web, "/readyz")
    except urllib.error.HTTPError as refusal:
        return refusal.read().decode()
    except OSError:
        return ""
    return "ready"


def _catch_restoring(worker):
    deadline = time.monotonic() + TIMEOUT_S
    while "restoring" not in (said := _readiness(worker)):
        assert time.monotonic() < deadline, f"no restore was seen; the worker says {said!r}"
        if said == "ready":
            worker.process.restart()
        time.sleep(0.02)


@contextmanager
def _paused(server):
    parent = psutil.Process(server.child.process.pid)
    parent.suspend()  # First, so that it starts no child that we would miss.
    family = family_of(parent.pid)
    _signal(family, signal.SIGSTOP)
    try:
        yield family
    finally:
        _signal(family, signal.SIGCONT)


def _signal(family, number):
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
