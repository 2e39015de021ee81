"""What `up` and `demo` share: starting the parts in order, watching them, and stopping them."""

import fcntl
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from app.demo.local.child import Child
from app.demo.local.kafka import VERSION, Broker, kafka_jars
from app.demo.local.ports import LOOPBACK
from models.config.base import Address
from models.faults import UserError


class Stack:
    """Starts and watches the local stack's processes, which stop in the reverse order."""

    def __init__(self, folder: Path, say: Callable[[str], None], cleanup: ExitStack) -> None:
        self.folder = folder
        self._say = say
        self._cleanup = cleanup
        self._children: list[Child] = []
        self._quiet: list[Child] = []

    @contextmanager
    def step(self, doing: str) -> Iterator[None]:
        self._say(f"{doing} ...")
        began = time.monotonic()
        yield
        self._say(f"  done in {time.monotonic() - began:.0f} s")

    def adopt(self, child: Child) -> Child:
        self._children.append(child)
        self._cleanup.callback(child.stop)
        return child

    def start_kafka(self, port: int) -> None:
        kafka_jars(lambda: self._say(f"Downloading Apache Kafka {VERSION} (45 MB, only once) ..."))
        broker = Broker(self.folder / "kafka", port)
        with self.step(f"Starting Kafka on {broker.address}"):
            self.adopt(broker.launch())
            broker.wait_ready()

    def start_headwater(
        self, command: str, config: Path, *, quiet: bool = False, name: str = ""
    ) -> Child:
        """If `quiet`, it logs to a file in our folder, and only its trouble is shown."""
        # -P, or a folder named app in the working directory would be run instead.
        arguments = [sys.executable, "-Pm", "app", command, "-c", str(config)]
        if not quiet:
            return self.adopt(Child(f"The {command}", arguments, None))
        environment = os.environ | {"HEADWATER_LOG_LEVEL": "info", "HEADWATER_LOG_FORMAT": "text"}
        log = self.folder / f"{name or command}.log"
        self._quiet.append(
            self.adopt(Child(f"The {name or command}", arguments, log, env=environment))
        )
        return self._quiet[-1]

    def check(self) -> None:
        for child in self._children:
            child.check()
        for line in (line for child in self._quiet for line in child.news()):
            if line.split()[1:2] != ["info"]:
                self._say(line)

    def watch(self, until: Callable[[], bool] = lambda: False) -> None:
        """Raises when a part stops."""
        while not until():
            self.check()
            time.sleep(0.5)


@contextmanager
def local_stack(folder: Path, say: Callable[[str], None]) -> Iterator[Stack]:
    """On the way out, stops every part, last first. Being told to stop is not an error."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, _interrupt)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under nohup.
        signal.signal(signal.SIGHUP, _interrupt)
    with suppress(KeyboardInterrupt), _claimed(folder), ExitStack() as cleanup:
        try:
            yield Stack(folder, say, cleanup)
        except KeyboardInterrupt:
            say("\nStopping ...")


def worker_is_ready(web: Address) -> bool:
    with (
        suppress(OSError, HTTPException),
        closing(HTTPConnection(*reachable(web), timeout=2)) as connection,
    ):
        connection.request("GET", "/readyz")
        return connection.getresponse().status == 200
    return False


def reachable(listen: Address) -> Address:
    return Address({"0.0.0.0": LOOPBACK, "::": "::1"}.get(listen.host, listen.host), listen.port)


def _interrupt(*_: object) -> None:
    signal.raise_signal(signal.SIGINT)


@contextmanager
def _claimed(folder: Path) -> Iterator[None]:
    """Two brokers in one folder would spoil each other's data."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / "lock").open("w")
    except OSError as error:
        raise UserError(f"cannot keep data in {folder}: {error.strerror}; pass --data") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(f"a local stack is using {folder}; stop it, or pass --data") from None
        yield
