"""`headwater simulate`, against servers that it did not start."""

import asyncio
import json
import re
import socket
from contextlib import suppress
from pathlib import Path

from click.testing import CliRunner

from app.cli import main
from app.demo.simulate.links import Links, Targets
from app.demo.simulate.player import Player
from app.demo.simulate.script import Scenario, ScriptLine
from models.config.base import Address
from tests.support import free_port


def test_it_reaches_a_broker_and_a_port(mosquitto, processes):
    mosquitto.restart("log_type all")
    port = free_port()
    with socket.create_server(("127.0.0.1", port)) as listener:
        addresses = ("--mqtt", mosquitto.url, "--tcp", port, "--services", free_port())
        simulator = processes.headwater("simulate", "cold-chain", *addresses, "--seconds", 1)
        with listener.accept()[0] as connection, connection.makefile() as lines:
            readings = [json.loads(line) for line in lines]
    assert simulator.wait() == 0
    assert len(readings) == 9 * (160 * 3 + 1) - 6  # Every 20 s for 160 minutes, but for a cut.
    published = mosquitto.child.output().count("Received PUBLISH")
    assert published > 9
    assert f"Sent {len(readings) + published:,} messages." in simulator.output()


async def test_it_stops_even_if_a_client_swallows_the_cancellation(monkeypatch):
    async def send(self, message):
        asyncio.current_task().cancel()
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(0)

    monkeypatch.setattr(Links, "send", send)
    unused = Address("127.0.0.1", free_port())
    scenario = Scenario(lambda now: [ScriptLine("x")], backlog=10)
    player = Player(scenario, Targets("", unused, "", unused, Path()), print)
    playing = asyncio.create_task(player.play(seconds=0))
    await asyncio.wait([playing])
    assert (playing.cancelled(), player.sent) == (True, 1)


def test_simulate_names_what_it_cannot_reach():
    url = f"mqtt://user:secret@127.0.0.1:{free_port()}"
    done = CliRunner().invoke(main, ["simulate", "gps", "--mqtt", url])
    assert done.exit_code == 2
    assert re.search(r"cannot send to mqtt://127.0.0.1:\d+: .*; start a broker", done.stderr)
    assert "secret" not in done.output


def test_an_unknown_example_gets_a_suggestion():
    done = CliRunner().invoke(main, ["demo", "coldchain"])
    assert (done.exit_code, "did you mean 'cold-chain'?" in done.stderr) == (2, True)
