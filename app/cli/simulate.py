"""`headwater simulate`: a built-in scenario, sent to servers that are already running."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import click
from pydantic import TypeAdapter, ValidationError

from app.demo.simulate.catalog import LISTING, USUAL_PORTS, load_scenario
from app.demo.simulate.links import Targets
from app.demo.simulate.player import Player
from models.config.base import Listen, MqttUrl, WebUrl


def _address_option(
    name: str, kind: Any, scheme: str, purpose: str
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    def parse(text: str) -> Any:
        try:
            checked = TypeAdapter(kind).validate_python(text)
        except ValidationError as error:
            raise ValueError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
        return text if scheme else checked

    return click.option(
        f"--{name}",
        type=parse,
        default=f"{scheme}127.0.0.1:{USUAL_PORTS[name]}",
        show_default=True,
        metavar="URL" if scheme else "HOST:PORT",
        help=purpose,
    )


@click.command(epilog=LISTING)
@click.argument("name", default="trucking")
@_address_option("mqtt", MqttUrl, "mqtt://", "The broker to publish to.")
@_address_option("tcp", Listen, "", "The edge's tcp source.")
@_address_option("http", WebUrl, "http://", "The edge's http source.")
@_address_option("services", Listen, "", "Where to serve the weather, chat and so on.")
@click.option(
    "--folder",
    type=click.Path(file_okay=False, path_type=Path),
    default=".",
    help="The folder of the example's config, for files and databases.  [default: this one]",
)
@click.option("--seconds", type=click.IntRange(0), help="Stop after this long.  [default: never]")
def command(name: str, seconds: int | None, **targets: Any) -> None:
    """Play the devices of an example, trucking by default. The defaults suit its config."""
    say = partial(click.echo, err=True)
    player = Player(load_scenario(name), Targets(**targets), say)
    say(f"Simulating {name}. Ctrl-C stops it.")
    with suppress(KeyboardInterrupt):
        asyncio.run(_play(player, seconds))
    say(f"Sent {player.sent:,} messages.")


async def _play(player: Player, seconds: int | None) -> None:
    async with player.on_stage():
        await player.play(seconds)
