"""What an edit does to the rules."""

from collections import Counter
from contextlib import suppress

from app.changes.edit import Change, Edit
from app.output.terminal import counted
from clients.actions import read_actions
from clients.kafka.reader import open_reader
from models.outputs import Alert, from_json
from models.topics import Topics


async def judge_rules(edit: Edit) -> None:
    changes = edit.of_kind("rule", "renamed", "rebuilt", "new", "removed")
    if not changes or edit.running is None:
        return
    alerts = await _open_alerts(edit)
    mutes = Counter(mute.rule for mute in (await read_actions(edit.config)).mutes(edit.now))

    def open_in(change: Change) -> list[Alert]:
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
    for change in changes:
        for old in filter(losses.get, change.suspects):
            change.refuse_as_unclear(old, losses[old])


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
