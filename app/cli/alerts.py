"""`headwater alerts`: list, acknowledge and mute alerts, straight in Kafka."""

import getpass
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from app.changes.deployments import read_identities
from app.cli.options import config_option, json_option
from app.cli.outline import Outline
from app.cli.running import run
from app.dashboard.store.alerts import AlertListing, AlertsView
from app.dashboard.store.handling import Handling, Muting, new_ack, new_mute
from app.dashboard.store.mirror import reading
from app.dashboard.store.paging import Shown
from app.output.terminal import print_json, print_table, wants_json
from clients.actions import read_actions, withdraw_actions, write_actions
from models.actions import Action, Actions, ack_id, mute_id, public_action
from models.config import Config
from models.faults import UserError
from models.times import now_ms

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

_ACTION_COLUMNS = ("type", "alert", "rule", "key", "by", "why", "until")
_WITH_VALUES = ("-c", "--config", "--rule", "--key", "--severity", "--by", "--why")


def _user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have none. `--by` is then asked for.
        return ""


def _together(*decorators: Decorator) -> Decorator:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


_common = _together(config_option(), json_option)
_scope = _together(
    click.option("--rule", help="By default, every rule."),
    click.option("--key", help="By default, every key."),
)
_mute_scope = _together(
    click.option("--rule", help="By default, every rule."),
    click.option("--key", help="A * stands for any text. By default, every key."),
    click.option("--exact", is_flag=True, help="A * in the key is part of it."),
)
_handling = _together(
    click.option("--by", default=_user_name, help="Who you are. By default, your user name."),
    click.option("--why", default="", help="A note for the others."),
    click.option("--until", "--for", metavar="WHEN", help="A duration such as 2h, or a time."),
)


class _ListingByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Moves the subcommand to the front, so that options may come before it."""
        for at, argument in enumerate(args):
            is_a_value = at > 0 and args[at - 1] in _WITH_VALUES
            if argument in self.commands and not is_a_value:
                return super().parse_args(ctx, [argument, *args[:at], *args[at + 1 :]])
        return super().parse_args(ctx, args if args in (["-h"], ["--help"]) else ["list", *args])


@click.group(cls=_ListingByDefault)
def command() -> None:
    """List, acknowledge and mute alerts. With no subcommand, list."""


@command.command("list")
@_common
@_scope
@click.option("--severity", help="By default, every severity.")
@click.option("--all", "past_too", is_flag=True, help="Recent resolved and matched alerts too.")
def list_(config_file: Path, as_json: bool, past_too: bool, **filters: Any) -> None:
    """List the open alerts, newest first."""
    listing = AlertListing(state=None if past_too else "firing", limit=10**9, **filters)
    alerts = run(_list(Outline(config_file).config, listing))
    if wants_json(as_json):
        print_json(alerts)
    elif alerts:
        print_table(("id", "time (UTC)", "state", "alert"), map(_row, alerts))
    else:
        click.echo("No alerts." if past_too else "No open alerts; --all lists recent ones too.")


@command.command()
@click.argument("ids", nargs=-1, required=True)
@_common
@_handling
def ack(ids: Sequence[str], config_file: Path, as_json: bool, **asked: Any) -> None:
    """Say that you have these alerts in hand, which stops their reminders."""
    config = Outline(config_file).config
    known = run(_known_ids(config))
    whole_ids = [_whole_id(id_, known, "open or recent") for id_ in ids]
    acks = [new_ack(id_, Handling(**asked), now_ms()) for id_ in whole_ids]
    run(write_actions(config, acks))
    _print_actions(acks, as_json)


@command.command()
@click.argument("ids", nargs=-1, required=True)
@_common
def unack(ids: Sequence[str], config_file: Path, as_json: bool) -> None:
    """Take acknowledgements back."""
    config = Outline(config_file).config
    actions = run(_read_actions(config))
    # A whole id will do even for an alert that is no longer recent.
    named = {*run(_known_ids(config)), *ids}
    acks = {id_: ack for id_ in named if (ack := actions.get(ack_id(id_)))}
    _withdraw(config, actions, [acks[_whole_id(id_, acks, "acknowledged")] for id_ in ids], as_json)


@command.command()
@_common
@_mute_scope
@_handling
def mute(config_file: Path, as_json: bool, **asked: Any) -> None:
    """Notify nobody of a rule, a key, or a rule for one key."""
    outline = Outline(config_file)
    made = new_mute(outline.entries("rules"), Muting(**asked), now_ms())
    run(write_actions(outline.config, [made]))
    _print_actions([made], as_json)


@command.command()
@_common
@_mute_scope
def unmute(
    config_file: Path, as_json: bool, rule: str | None, key: str | None, exact: bool
) -> None:
    """End the mute that has exactly this rule and key."""
    config = Outline(config_file).config
    actions = run(_read_actions(config))
    wildcard = None if exact else actions.get(mute_id(rule, key, wildcard=True))
    if not (found := wildcard or actions.get(mute_id(rule, key))):
        raise UserError("no mute has exactly that rule and key; see `headwater alerts mutes`")
    _withdraw(config, actions, [found], as_json)


@command.command()
@_common
def mutes(config_file: Path, as_json: bool) -> None:
    """List the mutes that are in force."""
    actions = run(_read_actions(Outline(config_file).config))
    _print_actions(list(actions.mutes(now_ms())), as_json)


async def _list(config: Config, listing: AlertListing) -> list[Shown]:
    async with reading(AlertsView, config) as alerts:
        return (await alerts.page(listing, now_ms())).items


async def _read_actions(config: Config) -> Actions:
    return await read_actions(config, await read_identities(config))


async def _known_ids(config: Config) -> list[str]:
    return [alert["id"] for alert in await _list(config, AlertListing(limit=10**9))]


def _whole_id(beginning: str, known: Collection[str], kind: str) -> str:
    found = [id_ for id_ in known if beginning and id_.startswith(beginning)]
    if not found:
        raise UserError(f"no {kind} alert has the id {beginning!r}; see `headwater alerts`")
    if len(found) > 1:
        raise UserError(f"{len(found)} alerts' ids begin with {beginning!r}; give more of it")
    return found[0]


def _withdraw(config: Config, known: Actions, actions: Sequence[Action], as_json: bool) -> None:
    run(withdraw_actions(config, [id_ for it in actions for id_ in known.stored_ids(it.id)]))
    _print_actions([replace(action, until=now_ms()) for action in actions], as_json)


def _print_actions(actions: Sequence[Action], as_json: bool) -> None:
    shown = list(map(public_action, actions))
    if wants_json(as_json):
        print_json(shown)
    elif shown:
        columns = [name for name in _ACTION_COLUMNS if name in shown[0]]
        print_table(columns, ([action[name] for name in columns] for action in shown))
    else:
        click.echo("None.")


def _row(alert: Shown) -> tuple[Any, ...]:
    """Few columns, so that a narrow terminal does not fold the id."""
    handled = [f"{kind} by {alert[kind]['by']}" for kind in ("ack", "mute") if alert[kind]]
    time = alert["time"].partition(".")[0].replace("T", " ")
    message = alert["message"].removeprefix(f"{alert['key']}: ")
    text = f"{alert['rule']} on {alert['key']}: {message}"
    return alert["id"], time, [alert["state"], alert["severity"], *handled], text
