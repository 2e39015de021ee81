"""Which of a feed's fields come of lookups, to tell a missing row from a missing value."""

from collections.abc import Sequence

from models.config import Config
from models.expressions import Expression, paths_in
from models.readings import UNASKED, Reading
from rules.inputs import Origins, RuleInput
from rules.state import InContext


def origins_of(config: Config, feed: str) -> Origins:
    if (settings := config.feeds.get(feed)) is None:
        return Origins({}, {})
    found = Origins({}, {})
    for parent in (name for name in settings.from_ if name not in config.sources):
        inherited = origins_of(config, parent)
        found = Origins(found.lookups | inherited.lookups, found.made_of | inherited.made_of)
    found.lookups.update((name, s.lookup) for name, s in settings.enrich.items() if s.lookup)
    for name, text in settings.set.items():
        read = {path[0] for path in paths_in(text)}
        found.made_of[name] = {part for each in read for part in found.made_of.get(each, {each})}
    return found


def missing_lookup(inputs: Sequence[RuleInput], condition: Expression, reading: Reading) -> str:
    """The lookup for want of whose row the condition is None, or "".

    A device that sends none of the other values is of another sort, and needs no row.
    """
    origins = next(each.origins for each in inputs if each.name == reading.feed)
    if not origins.lookups:
        return ""
    data = reading.data | reading.context if isinstance(reading, InContext) else reading.data
    feeds = {each.name for each in inputs} - reading.data.keys()
    paths = [path.split(".") for path in condition.paths]
    named = {path[1] if path[1:] and path[0] in (*feeds, "prev") else path[0] for path in paths}
    read = {part for name in named for part in origins.made_of.get(name, {name})} & data.keys()
    own = read - origins.lookups.keys()
    if own and all(data[name] is None for name in own):
        return ""
    missed = (s for s in sorted(read - own) if data[s] is None and UNASKED + s not in reading.flags)
    return origins.lookups.get(next(missed, ""), "")
