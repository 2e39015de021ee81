"""What an edit does to the feeds."""

from app.changes.edit import Edit


async def judge_feeds(edit: Edit) -> None:
    removed = {change.name: change.before for change in edit.of_kind("feed", "removed")}
    for change in edit.of_kind("feed"):
        before, after = change.before, change.after
        for old in change.suspects:
            if takers := _moved(edit, removed[old].id, after.id):
                change.refuse_as_unclear(old, f"its stored readings are lost to {takers}")
        if before and after:
            if before.keying != after.keying:
                change.notes.append("its key changes, so its rules are rebuilt under the new keys")
            new = after.fields.keys() - before.fields.keys()
            if added := sorted(path for path in new if path.rpartition(".")[0] not in new):
                change.notes.append(f"stored readings lack {', '.join(added)}")
            if before.settings != after.settings:
                change.notes.append("stored readings stay as they were decoded")
            for step in sorted(before.models.keys() & after.models.keys()):
                if before.models[step] != after.models[step]:
                    change.notes.append(
                        f"the model or labels of `{step}` change: stored readings keep the old "
                        "answers, and its rules go on from their state"
                    )
        elif before:
            change.notes.append("its topic stays, and gets no more readings")


def _moved(edit: Edit, old: str, new: str) -> str:
    """The rules and sinks that would leave one feed for the other."""
    takers = [c for c in edit.changes if c.kind in ("rule", "sink") and c.before and c.after]
    return ", ".join(c.name for c in takers if old in c.before.inputs and new in c.after.inputs)
