"""The edits that can be made to a design. Each changes it, and gives words for what it did."""

from dataclasses import replace

from tests.chaos.edits.oracle import COMPUTE, STEP_MS, Edition, Threshold, Tumbling
from tests.chaos.edits.plant import Rule, Sink

_LENGTHS = [steps * STEP_MS for steps in (2, 3, 12, 48)]
_FORS = [0, *(halves * STEP_MS // 2 for halves in (3, 7, 41))]
LONGEST_WINDOW_MS = max(_LENGTHS)


class Editor:
    """Makes the changes of one edit."""

    def __init__(self, plant, rng):
        self._plant, self._design, self._rng = plant, plant.design, rng
        self._renamed, self._changed, self._added = {}, set(), []
        self._has_removed = False

    def finish(self):
        """Write `was` wherever the manual asks for it. Elsewhere it may be left as it was."""
        for part, old in self._renamed.items():
            if part in self._changed or self._added:
                part.was = old
        for part in self._added:
            if self._has_removed or self._renamed:
                part.was = False

    def rename_source(self, with_was):
        return self._rename([self._design.source], with_was)

    def rename_feed(self, with_was):
        return self._rename([self._design.fridge] * 4 + self._design.beacons, with_was)

    def rename_rule(self, with_was):
        return self._rename([self._design.quiet, *self._rules(object)], with_was)

    def rename_sink(self, with_was):
        return self._rename([it for it in self._design.sinks if it not in self._added], with_was)

    def add_value(self):
        it = self._rng.choice(self._rules(Tumbling))
        unused = [name for name in COMPUTE if name not in it.rule.values]
        values = (*it.rule.values, self._rng.choice(unused)) if unused else ("total",)
        return self._change(it, values=values)

    def change_threshold(self):
        return self._choose_anew(Threshold, "limit", range(4, 12))

    def change_for(self):
        return self._choose_anew(Threshold, "for_ms", _FORS)

    def change_length(self):
        return self._choose_anew(Tumbling, "length_ms", _LENGTHS)

    def change_by(self):
        return self._choose_anew(object, "by", ("id", "site"))

    def watch_another_feed(self):
        design = self._design
        design.watched = min(design.watched + 1, len(design.beacons))
        self._changed.add(design.quiet)
        return f"{design.quiet.name} reads {design.watched} feeds"

    def add_rule(self):
        rng, by = self._rng, self._rng.choice(("id", "site"))
        threshold = Threshold(rng.randrange(4, 12), rng.choice(_FORS), by)
        rule = rng.choice([threshold, Tumbling(rng.choice(_LENGTHS), by=by)])
        it = Rule([f"rule{len(self._design.rules)}"], None, rule, [Edition(None)])
        self._design.rules.append(it)
        self._added.append(it)
        return f"{it.name} is new: {rule}"

    def remove_rule(self):
        """The first two stay, so that every kind of edit has a rule to change."""
        touched = {*self._design.rules[:2], *self._renamed, *self._changed}
        if not (spare := [it for it in self._rules(object) if it not in touched]):
            return self.add_rule()
        it = self._rng.choice(spare)
        it.rule, self._has_removed = None, True
        return f"{it.name} is removed"

    def add_sink(self):
        plant, design, name = self._plant, self._design, f"sink{len(self._design.sinks)}"
        settings, takes = self._rng.choice(
            [
                (plant.table(name), design.fridge),
                (plant.files(name), design.rules[1]),
                (plant.hook(name), None),
            ]
        )
        design.sinks.append(it := Sink([name], None, settings, takes, ()))
        self._added.append(it)
        return f"{name} is new: {settings['type']}, from {takes.name if takes else 'alerts'}"

    def rename_unclearly(self):
        """A rule that is renamed and changed, with no `was`, would lose its open incidents."""
        self._design.silent_for = "3s"
        return self._rename([self._design.quiet], with_was=False) + ", and waits longer"

    def _rules(self, kind):
        rules = (it for it in self._design.rules if it not in self._added)
        return [it for it in rules if it.rule and isinstance(it.rule, kind)]

    def _rename(self, parts, with_was):
        part = self._rng.choice(parts)
        old = self._renamed.setdefault(part, part.name)
        part.names = [*part.names, f"{part.names[0]}_{len(part.names)}"]
        part.was = old if with_was else None
        return f"{old} is renamed {part.name}" + ", with `was`" * with_was

    def _choose_anew(self, kind, setting, choices):
        it = self._rng.choice(self._rules(kind))
        others = [each for each in choices if each != getattr(it.rule, setting)]
        return self._change(it, **{setting: self._rng.choice(others)})

    def _change(self, it, **settings):
        it.rule = replace(it.rule, **settings)
        self._changed.add(it)
        return f"{it.name} is {it.rule}"


def _renames(method):
    return [lambda editor, was=was: method(editor, was) for was in (True, False)]


CHANGES = [
    *_renames(Editor.rename_source),
    *_renames(Editor.rename_feed),
    *_renames(Editor.rename_rule),
    *_renames(Editor.rename_sink),
    Editor.add_value,
    Editor.change_threshold,
    Editor.change_for,
    Editor.change_length,
    Editor.change_by,
    Editor.watch_another_feed,
    Editor.add_rule,
    Editor.remove_rule,
    Editor.add_sink,
]
