"""`headwater demo`: an example, its simulated devices, and all the servers that they need."""

import asyncio
import shlex
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import click

from app.demo.local.child import Child
from app.demo.local.example import copy_example, copy_for_relays
from app.demo.local.mqtt import start_mqtt
from app.demo.local.ports import LOOPBACK, free_port, require_free
from app.demo.local.stack import Stack, local_stack, worker_is_ready
from app.demo.simulate.catalog import LISTING, USUAL_PORTS, load_scenario
from app.demo.simulate.links import Targets
from app.demo.simulate.player import Player
from models.config.base import Address
from models.faults import UserError

_say = partial(click.echo, err=True)


@click.command(epilog=LISTING)
@click.argument("name", default="trucking")
@click.option(
    "--port",
    type=click.IntRange(1, 65_535),
    default=USUAL_PORTS["web"],
    show_default=True,
    help="The dashboard's port.",
)
@click.option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    help="A new folder to work in, which is kept.  [default: a temporary one]",
)
@click.option("--kafka", metavar="HOST:PORT", help="Use this Kafka, and do not start one.")
def command(name: str, port: int, data: Path | None, kafka: str | None) -> None:
    """Run an example, trucking by default, with simulated devices and the dashboard."""
    scenario = load_scenario(name)
    require_free(port, "The dashboard", "stop what is using it, or choose another with --port")
    if data and data.exists() and any(data.iterdir()):
        raise UserError(f"{data} is not empty, and a demo starts afresh; name a new folder")
    addresses = _choose_addresses(port)
    with ExitStack() as scope:
        data = data or Path(scope.enter_context(tempfile.TemporaryDirectory(prefix="headwater-")))
        stack = scope.enter_context(local_stack(data, _say))
        moved = {USUAL_PORTS[part]: str(address) for part, address in addresses.items()}
        moved |= {USUAL_PORTS["kafka"]: kafka} if kafka else {}
        config = copy_example(name, data, moved)
        if not kafka:
            stack.start_kafka(addresses["kafka"].port)
        if f"mqtt://{addresses['mqtt']}" in config.read_text("utf-8"):
            broker = stack.adopt(start_mqtt(data / "mqtt", addresses["mqtt"].port))
            _say(f"Started {broker.name} on {addresses['mqtt']}")
        for relay in copy_for_relays(name, data, moved):
            edge = relay.suffixes[0][1:]
            started = stack.start_headwater("edge", relay, quiet=True, name=edge)
            started.wait_until(partial(_is_ready, started))
            _say(f"Started the relay {edge}")
        player = Player(scenario, _targets(addresses, data), _say)
        asyncio.run(_perform(stack, config, addresses["web"], player))


def _choose_addresses(web_port: int) -> dict[str, Address]:
    """The usual ports, where they are free. A demo that was moved leaves them all alone."""
    as_usual = web_port == USUAL_PORTS["web"]
    ports = {part: free_port(usual if as_usual else None) for part, usual in USUAL_PORTS.items()}
    return {part: Address(LOOPBACK, port) for part, port in (ports | {"web": web_port}).items()}


def _targets(at: Mapping[str, Address], folder: Path) -> Targets:
    return Targets(
        f"mqtt://{at['mqtt']}", at["tcp"], f"http://{at['http']}", at["services"], folder
    )


async def _perform(stack: Stack, config: Path, web: Address, player: Player) -> None:
    async with player.on_stage():
        with stack.step("Starting the edge and the worker"):
            stack.start_headwater("worker", config, quiet=True)
            edge = stack.start_headwater("edge", config, quiet=True)
            await _watch(stack, until=lambda: _is_ready(edge) and worker_is_ready(web))
        _say(_welcome(config, web))
        playing = asyncio.create_task(player.play())
        await _watch(stack, until=playing.done)
        await playing


def _is_ready(edge: Child) -> bool:
    return "is ready" in edge.output()


async def _watch(stack: Stack, until: Callable[[], bool]) -> None:
    while not until():
        stack.check()
        await asyncio.sleep(0.25)


def _welcome(config: Path, web: Address) -> str:
    headwater = shlex.join([sys.argv[0], "-c", str(config)])
    return f"""
  The demo is ready at {click.style(f"http://{web}/", bold=True)}

  Edit its rules as it runs   {config}
  Follow its alerts           {headwater} tail alerts
  Stop everything             Ctrl-C
"""
