"""A process that sends a blocked worker's alerts, for `agents/health/blocking.py`.

It joins under that worker's id, so Kafka gives it that worker's tasks with no rebalance. The worker
takes them back in the same way.
"""

import json
import os
import signal
import sys
from pathlib import Path

from app.worker.assembly import create_app
from clients.threads import in_own_thread


def main(file: str, worker: str, also_join: list[str], stages: dict[str, int | None]) -> None:
    app = create_app(Path(file))
    app.shared.worker, app.shared.also_join = worker, also_join
    app.keep_only(stages)
    app.chores = [_stop_at_end_of_input]
    app.Worker(loop=app.loop).execute_from_commandline()


async def _stop_at_end_of_input() -> None:
    await in_own_thread(sys.stdin.read)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
