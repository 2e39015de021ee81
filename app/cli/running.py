"""Runs a command's work against Kafka."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from aiokafka.errors import KafkaError

from app.cli.garbage import collect_seldom
from clients.kafka.refusals import refusal_in
from models.faults import UserError

T = TypeVar("T")


def run(work: Coroutine[Any, Any, T]) -> T:
    collect_seldom()
    try:
        return asyncio.run(work)
    except KafkaError as error:
        if refusal := refusal_in(error):
            raise UserError(str(refusal)) from None
        raise UserError(f"Kafka failed part of the way through ({error!r}); try again") from None
