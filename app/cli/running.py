"""Runs a command's work against Kafka."""

import asyncio
import gc
from collections.abc import Coroutine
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
