"""What a rule remembers of a key's earlier readings: `prev`, each feed's last, and the last."""

from models.readings import NO_META, Reading
from rules.plan import Plan
from rules.state import InContext, KeyState, in_context


class Memory:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._several_feeds = len(plan.inputs) > 1
        self._where = plan.where.function("r") if plan.where and plan.where_looks_back else None
        self.needed = plan.looks_back or plan.keeps_last

    def sees(self, state: KeyState | None, reading: Reading) -> bool:
        """Judge a `where` that looks back. Any other has been judged on arrival."""
        return self._where is None or bool(self._where(self.recall(state, reading)))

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
        """A copy to store, without the images and files that the rule never reads."""
        kept = in_context(reading, {})
        if unread := self._plan.unread_bytes:
            kept.data = {name: value for name, value in kept.data.items() if name not in unread}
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
