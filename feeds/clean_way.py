"""A source's pipeline for a clean record: `run(record, captured, m, flags, out)`.

Each field is a variable in place of an item of `d`, and the data is built once, at the end.
"""

import ast
import re

from msgspec.structs import astuple

from feeds.code import FeedCode, Run
from feeds.feedset import FeedSet
from feeds.plan import FeedPlan
from feeds.references import References
from models.compact import TEXT, attribute, compact_type
from models.shapes import Shape

_FIELD = re.compile(rf"{TEXT}|(?<![\w.])d(?:\.get\(({TEXT})\)|\[({TEXT})\])")


class CleanCode(FeedCode):
    def __init__(
        self, plan: FeedPlan, feedset: FeedSet, references: References, compact: bool
    ) -> None:
        super().__init__(plan, feedset, references)
        self._compact = compact
        fields = [*plan.incoming, *(step.name for step in plan.steps), *plan.computed]
        self._variables = {name: attribute(number) for number, name in enumerate(fields)}

    def fill_in(self, given: Shape) -> None:
        """`function` sets every variable."""

    def build_data(self) -> None:
        values = {name: self._variables[name] for name in self.plan.shape}
        if self._compact and (struct := compact_type([*values])):
            self.add(f"data = {self.name('Data', struct)}({', '.join(values.values())})")
        else:
            self.add(f"data = {{{', '.join(f'{n!r}: {value}' for n, value in values.items())}}}")

    def function(self, parameters: str) -> Run:
        self.lines = [*self._unpacking(), *(_FIELD.sub(self._variable, x) for x in self.lines)]
        return super().function(parameters)

    def _unpacking(self) -> list[str]:
        plan, variables, decoder = self.plan, self._variables, self.plan.decoder
        assert decoder
        targets = [variables[name] for name in decoder.shape]
        stamp = "None"
        if decoder.time and decoder.time.field in decoder.shape:
            stamp = variables[decoder.time.field]
        elif decoder.time:
            targets.append(stamp := "stamp")
        return [
            f"[{', '.join(targets)}] = {self.name('astuple', astuple)}(record)",
            f"stamp = {stamp}",
            *(f"{variables[name]} = None" for name in plan.incoming if name not in decoder.shape),
            *(f"{variables[n]} = captured.get({n!r}, {variables[n]})" for n in plan.captured),
        ]

    def _variable(self, found: re.Match[str]) -> str:
        text = found[1] or found[2]
        return self._variables[ast.literal_eval(text)] if text else found[0]
