"""What the commands that read history share."""

import asyncio
import gc
from collections.abc import Coroutine
from pathlib import Path
from typing import Any, TypeVar

from aiokafka.errors import KafkaError

from models.faults import UserError

T = TypeVar("T")

_GC_THRESHOLDS = (50_000, 20, 100)  # As in a worker: readings die young, and have no cycles.


def run(work: Coroutine[Any, Any, T]) -> T:
    gc.set_threshold(*_GC_THRESHOLDS)
    try:
        return asyncio.run(work)
    except KafkaError as error:
        raise UserError(f"Kafka failed part of the way through ({error!r}); try again") from None


def write_file(file: Path, text: str) -> None:
    try:
        file.write_text(text, encoding="utf-8")
    except OSError as error:
        raise UserError(f"cannot write {file}: {error.strerror}; choose another path") from None
