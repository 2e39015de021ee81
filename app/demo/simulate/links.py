"""Carries a scenario's messages to real brokers, ports, folders and databases."""

import asyncio
import sqlite3
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import aiomqtt
from pydantic import SecretStr
from yarl import URL

from app.demo.simulate.script import Message, Post, Publish, ScriptedFile, ScriptLine, Statement
from clients.mqtt import MqttClient, client_options
from models.config.base import Address
from models.faults import UserError


@dataclass(frozen=True)
class Targets:
    """The addresses and the folder that a scenario's messages go to."""

    mqtt: str
    tcp: Address
    http: str
    services: Address
    folder: Path


class TargetUnreachable(UserError):
    """A simulated message could not be delivered to its target."""


class Links:
    """The simulator's connections to its targets.

    It connects on first use. After `TargetUnreachable`, the next message connects again.
    """

    def __init__(self, targets: Targets) -> None:
        self._targets = targets
        self._open = AsyncExitStack()
        self._mqtt: aiomqtt.Client | None = None
        self._tcp: asyncio.StreamWriter | None = None

    async def send(self, message: Message) -> None:
        try:
            match message:
                case Publish():
                    await self._publish(message)
                case ScriptLine():
                    await self._write_line(message)
                case Post():
                    await self._post(message)
                case ScriptedFile():
                    self._write_file(message)
                case Statement():
                    self._execute(message)
        except (OSError, aiomqtt.MqttError, aiohttp.ClientError, sqlite3.Error) as error:
            await self.aclose()
            where, remedy = self._describe(message)
            raise TargetUnreachable(f"cannot send to {where}: {error}; {remedy}") from None

    async def aclose(self) -> None:
        self._mqtt = self._tcp = None
        await asyncio.gather(self._open.aclose(), return_exceptions=True)

    async def _publish(self, message: Publish) -> None:
        if not self._mqtt:
            client = MqttClient(**client_options(SecretStr(self._targets.mqtt)), timeout=60)
            self._mqtt = await self._open.enter_async_context(client)
        await self._mqtt.publish(message.topic, message.payload, message.qos, message.retain)

    async def _write_line(self, message: ScriptLine) -> None:
        if not self._tcp:
            _, self._tcp = await asyncio.open_connection(*self._targets.tcp)
            self._open.push_async_callback(self._tcp.wait_closed)
            self._open.callback(self._tcp.close)
        self._tcp.write(f"{message.text}\n".encode())
        await self._tcp.drain()

    async def _post(self, message: Post) -> None:
        url = self._targets.http.rstrip("/") + message.path
        async with aiohttp.request("POST", url, data=message.body, headers=message.headers) as got:
            if not got.ok:
                raise ConnectionError(f"it answered {got.status} {got.reason}")

    def _write_file(self, message: ScriptedFile) -> None:
        self._place(message.path).write_bytes(message.content)

    def _execute(self, message: Statement) -> None:
        with closing(sqlite3.connect(self._place(message.database))) as database, database:
            database.execute(message.sql, message.parameters)

    def _place(self, relative: str) -> Path:
        path = self._targets.folder / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def _describe(self, message: Message) -> tuple[object, str]:
        match message:
            case Publish():
                return URL(self._targets.mqtt).with_user(None), "start a broker, or pass --mqtt"
            case ScriptLine():
                return self._targets.tcp, "start the edge, or pass --tcp"
            case Post():
                return URL(self._targets.http).with_user(None), "start the edge, or pass --http"
        return self._targets.folder, "pass another --folder"
