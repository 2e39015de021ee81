"""`headwater alerts`: list, acknowledge and mute alerts, straight in Kafka."""

import getpass
import re
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from app.changes.deployments import read_identities
from app.cli.options import as_moment, config_option, json_option
from app.cli.outline import Outline
from app.cli.running import run
from app.dashboard.store.follower import ViewStore, reading
from app.dashboard.views.alert_filters import AlertListing
from app.dashboard.views.alerts import AlertsView
from app.dashboard.views.handling import Handling, Muting, moment, new_ack, new_mute
from app.dashboard.views.mute_labels import MuteLabels
from app.dashboard.views.paging import Shown
from app.output.terminal import cell_text, print_json, print_table, wants_json
from clients.actions import read_actions, withdraw_actions, write_actions
from models.actions import Action, Actions, Mute, ack_id, public_action
from models.config import Config
from models.faults import ConfigError, UserError
from models.inhibition import Causes
from models.times import format_time, now_ms

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

_ACTION_COLUMNS = ("type", "alert", "rule", "key", "labels", "by", "why", "from", "until")
_VERBS = {"firing": "Fired", "resolved": "Resolved", "matched": "Matched"}
_WITH_VALUES = ("-c", "--config", "--rule", "--key", "--label", "--severity", "--by", "--why")


def _user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have none. `--by` is then asked for.
        return ""


def _as_labels(_: click.Context, __: click.Parameter, given: Sequence[str]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for name, _equals, value in (each.partition("=") for each in given):
        if not (name and value):
            raise click.BadParameter("write it like site=S03")
        if labels.setdefault(name, value) != value:
            raise click.BadParameter(f"no alert has two values of {name!r}; make a mute for each")
    return labels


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
    click.option(
        "--label",
        "labels",
        metavar="NAME=VALUE",
        multiple=True,
        callback=_as_labels,
        help="Only alerts with this label. It may be repeated.",
    ),
    click.option("--from", "start", metavar="WHEN", help="A time, or a duration from now."),
)
_who = _together(
    click.option("--by", default=_user_name, help="Who you are. By default, your user name."),
    click.option("--why", default="", help="A note for the others."),
)
_handling = _together(
    _who,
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
@click.option("--label", metavar="NAME=VALUE", help="Only alerts with this label.")
@click.option("--severity", help="By default, every severity.")
@click.option("--all", "past_too", is_flag=True, help="Resolved and matched alerts too.")
@click.option(
    "--from",
    "start",
    metavar="TIME",
    callback=as_moment,
    help="All that fired or ended since then: a time, or a duration ago.",
)
def list_(
    config_file: Path, as_json: bool, past_too: bool, start: int | None, **filters: Any
) -> None:
    """List the open alerts, newest first."""
    if start is not None:
        past_too, filters["from_"] = True, format_time(start)
    listing = AlertListing(state=None if past_too else "firing", limit=10**9, **filters)
    alerts = run(_list(_with_inhibit(config_file), listing, start if past_too else now_ms()))
    if wants_json(as_json):
        print_json(alerts)
    elif alerts:
        print_table(("id", "time (UTC)", "state", "alert"), map(_row, alerts))
    else:
        click.echo("No alerts." if past_too else "No open alerts; --all lists past ones too.")


@command.command()
@click.argument("alert_id", metavar="ID")
@_common
def show(alert_id: str, config_file: Path, as_json: bool) -> None:
    """Show one alert, with all that people and sinks have done about it."""
    config = _with_inhibit(config_file)
    alert = run(_one(config, alert_id))
    if wants_json(as_json):
        print_json([alert])
        return
    lines = [(it["written"], f"{_verb(it)}: {it['message']}") for it in alert["history"]]
    lines += [(it["time"], it["text"]) for it in alert["story"]]
    _, _, state, _ = _row(alert)
    click.echo(cell_text(f"{alert['rule']} on {alert['key']}: {', '.join(state)}"))
    print_table(("time (UTC)", "what"), ((_to_the_second(at), it) for at, it in sorted(lines)))


@command.command()
@click.argument("ids", nargs=-1, required=True)
@_common
@_handling
def ack(ids: Sequence[str], config_file: Path, as_json: bool, **asked: Any) -> None:
    """Say that you have these alerts in hand, which stops their reminders."""
    config = Outline(config_file).config
    known = run(_severities(config, ids))
    whole_ids = [_whole_id(id_, known, "open or recent") for id_ in ids]
    acks = [new_ack(id_, Handling(**asked), now_ms(), known[id_]) for id_ in whole_ids]
    run(write_actions(config, acks))
    _print_actions(acks, as_json)


@command.command()
@click.argument("ids", nargs=-1, required=True)
@_common
@_who
def unack(ids: Sequence[str], config_file: Path, as_json: bool, **who: str) -> None:
    """Take acknowledgements back."""
    config = Outline(config_file).config
    actions = run(_read_actions(config))
    # A whole id will do even for an alert that is no longer recent.
    named = {*run(_severities(config, ids)), *ids}
    acks = {id_: ack for id_ in named if (ack := actions.get(ack_id(id_)))}
    found = [acks[_whole_id(id_, acks, "acknowledged")] for id_ in ids]
    _withdraw(config, actions, found, as_json, **who)


@command.command()
@_common
@_mute_scope
@_handling
def mute(config_file: Path, as_json: bool, **asked: Any) -> None:
    """Notify nobody of some alerts, by their rule, key and labels; now, or --from a time."""
    outline = Outline(config_file)
    made = new_mute(outline.entries("rules"), Muting(**asked), now_ms())
    if asked["labels"]:
        run(_check_labels(outline, made))
    run(write_actions(outline.config, [made]))
    _print_actions([made], as_json)


async def _check_labels(outline: Outline, made: Mute) -> None:
    def names(part: Any, key: str) -> list[str]:
        written = part.get(key) if isinstance(part, dict) else None
        return list(map(str, written)) if isinstance(written, dict) else []

    def view(store: ViewStore) -> MuteLabels:
        of_rules = {name: names(rule, "labels") for name, rule in outline.entries("rules").items()}
        tags = names(outline.entries("edge"), "tags")
        return MuteLabels(store, AlertsView(store, since=now_ms()), of_rules, tags)

    async with reading(view, outline.config) as labels:
        await labels.check(made, now_ms())


@command.command()
@_common
@_mute_scope
@_who
def unmute(config_file: Path, as_json: bool, by: str, why: str, **scope: Any) -> None:
    """End the mute that has exactly this rule, key and labels. --from picks one of several."""
    config, now = Outline(config_file).config, now_ms()
    actions = run(_read_actions(config))
    found = [mute for mute in actions.mutes(now) if _has_scope(mute, now, **scope)]
    found = [mute for mute in found if mute.wildcard] or found
    found = [mute for mute in found if mute.in_force(now)] or found
    if not found:
        raise UserError(
            "no mute has exactly that rule and key, and those labels; see `headwater alerts mutes`"
        )
    if len(found) > 1 and not found[0].in_force(now):
        raise UserError(f"{len(found)} such mutes are yet to start; say which with --from")
    _withdraw(config, actions, found, as_json, by, why)


def _has_scope(
    mute: Mute,
    now: int,
    rule: str | None,
    key: str | None,
    exact: bool,
    labels: dict[str, str],
    start: str | None,
) -> bool:
    if start is not None and getattr(mute, "start", None) != moment(start, now):
        return False
    is_same = (mute.rule, mute.key, getattr(mute, "labels", {})) == (rule, key, labels)
    return is_same and not (exact and mute.wildcard)


@command.command()
@_common
def mutes(config_file: Path, as_json: bool) -> None:
    """List the mutes that are in force, or are yet to start."""
    actions = run(_read_actions(Outline(config_file).config))
    _print_actions(list(actions.mutes(now_ms())), as_json)


async def _list(config: Config, listing: AlertListing, start: int | None) -> list[Shown]:
    """Of what is before `start`, it reads only the causes that may have held an alert since."""
    since = start and start - Causes(config.inhibit).longest_grace
    async with reading(partial(AlertsView, since=since), config) as alerts:
        return (await alerts.page(listing, now_ms())).items


async def _read_actions(config: Config) -> Actions:
    return await read_actions(config, await read_identities(config))


async def _one(config: Config, beginning: str) -> Shown:
    wants = bool if config.inhibit else _holding([beginning])
    async with reading(partial(AlertsView, wants=wants), config) as alerts:
        known = [it.id for it in await alerts.matching(AlertListing(), now_ms())]
        return await alerts.one(_whole_id(beginning, known, "open or recent"), now_ms())


async def _severities(config: Config, beginnings: Sequence[str]) -> dict[str, str]:
    """By id, of the alerts whose ids begin so. Past ones are read only if open ones will not do."""
    for since in (now_ms(), None):
        make = partial(AlertsView, since=since, wants=_holding(beginnings))
        async with reading(make, config) as alerts:
            found = {it.id: it.severity for it in await alerts.matching(AlertListing(), now_ms())}
        if all(any(id_.startswith(beginning) for id_ in found) for beginning in beginnings):
            break
    return found


def _holding(texts: Sequence[str]) -> Callable[[bytes], Any]:
    """Tells the records that are worth decoding."""
    return re.compile("|".join(map(re.escape, texts)).encode(errors="replace")).search


def _with_inhibit(config_file: Path) -> Config:
    """A fault in that section must not hide the alerts."""
    try:
        return Outline(config_file, "inhibit").config
    except ConfigError:
        return Outline(config_file).config


def _whole_id(beginning: str, known: Collection[str], kind: str) -> str:
    found = [id_ for id_ in known if beginning and id_.startswith(beginning)]
    if not found:
        raise UserError(f"no {kind} alert has the id {beginning!r}; see `headwater alerts`")
    if len(found) > 1:
        raise UserError(f"{len(found)} alerts' ids begin with {beginning!r}; give more of it")
    return found[0]


def _withdraw(
    config: Config, known: Actions, actions: Sequence[Action], as_json: bool, by: str, why: str
) -> None:
    ids = [id_ for it in actions for id_ in known.stored_ids(it.id)]
    run(withdraw_actions(config, ids, by, why))
    _print_actions([replace(action, until=now_ms()) for action in actions], as_json)


def _print_actions(actions: Sequence[Action], as_json: bool) -> None:
    shown = list(map(public_action, actions))
    if wants_json(as_json):
        print_json(shown)
    elif shown:
        columns = [name for name in _ACTION_COLUMNS if name in shown[0]]
        columns = [n for n in columns if n not in ("labels", "from") or any(it[n] for it in shown)]
        print_table(columns, ([action[name] for name in columns] for action in shown))
    else:
        click.echo("None.")


def _row(alert: Shown) -> tuple[Any, ...]:
    """Few columns, so that a narrow terminal does not fold the id."""
    handled = [f"{kind} by {alert[kind]['by']}" for kind in ("ack", "mute") if alert[kind]]
    if cause := alert.get("inhibited_by"):
        handled.append(f"held by {cause['rule']} on {cause['key']}")
    rose = f" (was {alert['rose_from']})" if alert.get("rose_from") else ""
    message = alert["message"].removeprefix(f"{alert['key']}: ")
    text = f"{alert['rule']} on {alert['key']}: {message}"
    state = [alert["state"], alert["severity"] + rose, *handled]
    return alert["id"], _to_the_second(alert["time"]), state, text


def _verb(record: Shown) -> str:
    if record.get("rose_from"):
        return f"Rose to {record['severity']}"
    return _VERBS[record["state"]]


def _to_the_second(time: str) -> str:
    return time.partition(".")[0].replace("T", " ")
