"""A worker beside one of a release that reads only the first format of packs."""

from itertools import count

import msgspec

from models.times import now_ms
from tests.support import wait_for
from tests.support.topics import produce


def report_of_first_release():
    fields = {"worker": "old", "time": now_ms(), "started": 0, "version": "0.1.0", "config": ""}
    fields |= {"config_problem": None, "memory_bytes": 0, "tasks": [], "counts": {}}
    return b"\1" + msgspec.msgpack.encode(fields)


def test_packs_are_of_version_1_until_the_older_worker_has_gone(
    fridges, processes, web, kafka, name, send, follow
):
    config = fridges()
    processes.worker(config).wait_ready(web).stop()
    produce(kafka, f"{name}.workers", [("old", report_of_first_release())])
    packs, seconds = follow(f"{name}.readings"), count()
    before = len(packs.records())
    processes.worker(config).wait_ready(web)

    send(("a", next(seconds), 4))
    wait_for(follow(f"{name}.devices").records)
    assert {record.value()[0] for record in packs.records()[before:]} == {1}

    produce(kafka, f"{name}.workers", [("old", None)])

    def newest_version():
        send(("a", next(seconds), 4))
        return max(record.value()[0] for record in packs.records()[before:])

    wait_for(lambda: newest_version() == 2)
