"""Finds parts that have exchanged their names."""

from app.changes.edit import Edit
from models.history import KINDS
from models.identities import sections_of


async def judge_swaps(edit: Edit) -> None:
    """A name that stays keeps its past, so each would go on from the other's state or position."""
    for kind in KINDS:
        sections = sections_of(edit.config, kind)
        changed = [
            it
            for it in edit.of_kind(kind, "edited", "rebuilt")
            if it.was is None and it.before.settings != it.after.settings
        ]
        givers = {it.before.settings: it.name for it in changed}
        taken = {it.after.settings for it in changed}
        for change in changed:
            name, giver = change.name, givers.get(change.after.settings)
            if giver and change.before.settings in taken and sections[name].was != name:
                change.refusals.append(
                    f"it has the settings that {giver} had, but names cannot be swapped, since "
                    f"each keeps its own past; choose new names, or write `was: {name}` if it "
                    f"really is {name} with other settings"
                )
