"""What the health checks and the metrics ask of a worker."""

from collections.abc import Mapping
from typing import Protocol

from models.status import EdgeStatus, WorkerStatus


class Probe(Protocol):
    """What this worker knows of itself."""

    def status(self) -> WorkerStatus: ...

    def open_built_in_alerts(self) -> Mapping[str, int]: ...

    def edges(self) -> list[EdgeStatus]: ...

    def unready(self) -> str | None: ...

    def unhealthy(self) -> str | None: ...
