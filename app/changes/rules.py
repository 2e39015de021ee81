"""What an edit does to the rules."""

from collections import Counter
from contextlib import suppress

from app.changes.edit import Edit, PartChange
from app.output.terminal import counted
from clients.actions import read_actions
from clients.kafka.reader import open_reader
from feeds.plans.conforming import Conformer
from models.config.rules import Rule
from models.outputs import Alert, from_json
from models.times import HOUR_MS, format_duration, format_time
from models.topics import Topics
from rules.rebuilding.placement import lacking_until, served_since, unseen_until
from rules.rebuilding.reach import inputs_whole_from, span_of
from rules.state import NEVER


async def judge_rules(edit: Edit) -> None:
    changes = edit.of_kind("rule", "renamed", "rebuilt", "new", "removed")
    if not changes or edit.running is None:
        return
    alerts = await _open_alerts(edit)
    mutes = Counter(mute.rule for mute in (await read_actions(edit.config)).mutes(edit.now))

    def open_in(change: PartChange) -> list[Alert]:
        names = (change.was or change.name, *change.before.former) if change.before else ()
        return [alert for name in names for alert in alerts.get(name, ())]

    losses = {}
    for change in edit.of_kind("rule", "removed"):
        muted = sum(mutes[name] for name in (change.name, *change.before.former))
        opened = len(open_in(change))
        lost = [f"{counted(opened, 'open incident')} will resolve"] * bool(opened)
        lost += [f"{counted(muted, 'mute')} will lapse"] * bool(muted)
        losses[change.name] = " and ".join(lost)
        change.notes += lost
        if change.before.type in ("window", "pattern"):
            change.notes.append(f"its unfinished {change.before.type}s are dropped")
    if not (reading := edit.of_kind("rule", "rebuilt", "new")):
        return
    stored_since = await _stored_since(edit)
    for change in reading:
        for old in filter(losses.get, change.suspects):
            change.refuse_as_unclear(old, losses[old])
        change.notes += _history_read(edit, change, open_in(change), *stored_since)
        change.notes += _effects(change, edit.config.rules[change.name], open_in(change))


async def _stored_since(edit: Edit) -> tuple[int, int]:
    """When the oldest stored reading was written, and since when retention has removed none."""
    async with open_reader(edit.config.kafka) as reader:
        partitions = await reader.partitions(Topics(edit.config).readings.name)
        firsts = await reader.starts(partitions)
        times = await reader.first_times(partitions)
    kept_from = max((time for tp, time in times.items() if firsts[tp]), default=NEVER)
    return min(times.values(), default=edit.now), kept_from


def _history_read(
    edit: Edit, change: PartChange, incidents: list[Alert], first_time: int, kept_from: int
) -> list[str]:
    rules = edit.project.rules
    oldest = min((alert.since for alert in incidents), default=edit.now)
    start = oldest - span_of(rules, change.name)
    reach = _roughly(edit.now - max(start, first_time))
    notes = [
        f"it reads at least the last {reach} of stored readings, and its output waits for that"
    ]
    conformer = Conformer(edit.project.feeds, edit.identities, ())
    lost = [
        feed.name
        for feed in edit.of_kind("feed")
        if feed.before and feed.after and feed.before.keying != feed.after.keying
        if not conformer.can_rekey(feed.name, feed.before.fields)
    ]
    kept_from = inputs_whole_from(rules, change.name, kept_from)
    whole_from = max(kept_from, lacking_until(rules, change.name, lost, edit.now))
    if change.after.type == "window" and whole_from > start:
        notes.append(f"rows that begin before {format_time(whole_from)} will be partial")
    if unseen_until(rules, change.name) > start:
        notes.append(
            "stored readings lack a field of its `where` or `by`, so open incidents may resolve, "
            "and a key is watched only from its next reading"
        )
    if served_since(rules, change.name, edit.history) == len(edit.history):
        notes.append("that is slower than usual, as they are stored under other keys")
    return notes


def _effects(change: PartChange, rule: Rule, incidents: list[Alert]) -> list[str]:
    notes = []
    if change.before and change.after.is_shared and not change.before.is_shared:
        notes.append("a feed's `latest` now needs its newest rows")
    elif change.before and change.before.settings == change.after.settings:
        notes.append("a feed, rule or schedule that it rests on has changed")
    if incidents and change.before.rekeyed != change.after.rekeyed:
        opened = counted(len(incidents), "open incident")
        notes.append(
            f"its keys change, so of its {opened}, any whose key is gone will resolve, and may "
            "page again under a new key, which no acknowledgement or mute of the old one covers"
        )
    elif incidents:
        notes.append(f"of its {counted(len(incidents), 'open incident')}, any that still hold stay")
    elif rule.window and not rule.when:
        notes.append("rows that were already sent stay as they are")
    elif rule.changed or rule.pattern:
        notes.append("it sends nothing for what is over")
    else:
        notes.append("it fires for what holds now, and not for what is over")
    return notes


def _roughly(duration: int) -> str:
    unit = HOUR_MS if duration > 3 * HOUR_MS else 60_000
    return format_duration(max(-(-duration // unit), 1) * unit)


async def _open_alerts(edit: Edit) -> dict[str, list[Alert]]:
    """By the name that their rule had when they fired."""
    async with open_reader(edit.config.kafka) as reader:
        stored = await reader.table(Topics(edit.config).open_alerts.name)
    found: dict[str, list[Alert]] = {}
    for value in stored.values():
        with suppress(ValueError):
            if isinstance(alert := from_json(value), Alert):
                found.setdefault(alert.rule, []).append(alert)
    return found
