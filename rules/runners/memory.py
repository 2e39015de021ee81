"""What a rule remembers of a key's earlier readings: `prev`, each feed's last, and the last."""

from typing import Any

from models.expressions.variables import CONTEXT, FIELD, variable
from models.readings import NO_META, Reading
from rules.plan import RulePlan
from rules.state import InContext, KeyState, in_context

_SHORT_TEXT = 256
_SHORT_GROUP = 32


class Memory:
    """Keeps a key's earlier readings in its state, and offers them to the rule's expressions."""

    def __init__(self, plan: RulePlan) -> None:
        self._plan = plan
        self._several_feeds = len(plan.inputs) > 1
        self._where = plan.where.function if plan.where and plan.where_looks_back else None
        self.needed = plan.looks_back or plan.keeps_last
        # Whether a reading can be remembered later, or in part, if nothing else is done with it.
        self.can_wait = not plan.looks_back or not (
            self._several_feeds or plan.keeps_last or self._where or plan.read_of_prev is None
        )

    def recalling(self) -> list[str]:
        """Source that sets `prev` for inline expressions."""
        recall = f"{variable(CONTEXT, 'prev')} = (state.context or {{}}).get('prev')"
        return [recall] if self._plan.looks_back and self.can_wait else []

    def remembering(self) -> list[str]:
        """Source that keeps what the rule reads of `prev`, until the reading is remembered."""
        fields = (f"{name!r}: {variable(FIELD, name)}" for name in self._plan.read_of_prev or ())
        return [f"state.context = {{'prev': {{{', '.join(fields)}}}}}"] if self.recalling() else []

    def sees(self, state: KeyState | None, reading: Reading) -> bool | None:
        """Judge a `where` that looks back. Any other has been judged on arrival."""
        verdict: bool | None = self._where is None or self._where(self.recall(state, reading))
        return verdict

    def recall(self, state: KeyState | None, reading: Reading) -> Reading:
        if not self._plan.looks_back:
            return reading
        context = state.context or {} if state else {}
        return in_context(
            reading, context | {reading.feed: reading.data} if self._several_feeds else context
        )

    def remember(self, state: KeyState, reading: Reading) -> None:
        if not self.needed:
            return
        kept = self.keep(reading)
        if self._plan.keeps_last:
            state.last = kept
        if self._plan.looks_back:
            state.context = kept.context | {"prev": kept.data}
            if not self._plan.keeps_prev:
                del state.context["prev"]

    def keep(self, reading: Reading) -> InContext:
        """A copy to store, without the long values that the rule never reads.

        Short ones stay, for an edit of the message or of a label to read.
        """
        kept, data = in_context(reading, {}), reading.data
        unread = self._plan.unread_bytes.union(
            name for name in self._plan.unread if not _is_short(data.get(name))
        )
        if unread:
            kept.data = {name: value for name, value in data.items() if name not in unread}
            if self._several_feeds and self._plan.looks_back:
                kept.context[kept.feed] = kept.data
        return kept

    def last(self, state: KeyState, time: int) -> InContext:
        """The last reading as if it came at `time`, or an empty one if nothing reads it."""
        if state.last is None:
            return InContext(self._plan.inputs[0].name, state.key, time, {}, NO_META)
        reading = in_context(state.last, {})
        reading.time = time
        return reading


def _is_short(value: Any) -> bool:
    if isinstance(value, dict):
        parts = [*value, *value.values()] if len(value) <= _SHORT_GROUP else None
        return parts is not None and all(not isinstance(p, dict) and _is_short(p) for p in parts)
    if isinstance(value, str | bytes):
        return len(value) <= _SHORT_TEXT
    return not isinstance(value, list)
