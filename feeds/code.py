"""The generated steps that the worker's pipeline and the edge's filter share."""

from collections.abc import Callable, Mapping
from typing import Any

from feeds.enrich.steps import EnrichStep
from feeds.enrich.web import WebRequest
from feeds.feedset import FeedSet
from feeds.plan import FeedPlan
from feeds.references import References
from feeds.stamps import plain_stamp_test, stamp_reader
from models.expressions import Expression, define, key_text
from models.readings import CLOCK, UNASKED, UNSTAMPED, Reading
from models.shapes import Shape
from models.sphere import is_position

Run = Callable[..., Any]


class FeedCode:
    """Lines of a function's body, and the objects that they name."""

    def __init__(self, plan: FeedPlan, feedset: FeedSet, references: References) -> None:
        self.plan, self.feedset, self.references = plan, feedset, references
        self.lines: list[str] = []
        self._objects: dict[str, Any] = {"Reading": Reading, "key_text": key_text}

    def add(self, *lines: str) -> None:
        self.lines += lines

    def name(self, stem: str, value: Any) -> str:
        self._objects[name := f"{stem}_{len(self._objects)}"] = value
        return name

    def function(self, parameters: str) -> Run:
        source = "\n    ".join([f"def run({parameters}):", *self.lines])
        return define(source, "run", self.feedset.functions, **self._objects)

    def fill_in(self, given: Shape) -> None:
        if self.plan.incoming.keys() - given.keys():
            self.add(f"d = {self.name('blank', dict.fromkeys(self.plan.incoming))} | d")

    def build_data(self) -> None:
        selected = ", ".join(f"{field!r}: d[{field!r}]" for field in self.plan.shape)
        self.add(f"data = {{{selected}}}" if self.plan.config.select else "data = d")

    def enrich(self, step: EnrichStep, rehearsing: bool = False) -> None:
        place = (self.plan.name, step.name)
        find = self.name("find", self.references.finders[place])
        values = ", ".join(each.source for each in step.inputs)
        time = ", t" if step.config.reference_feed else ""
        if not step.to_key:
            self.add(f"north, east = {values}", f"found = {find}(north, east{time})")
            asked = f"{self.name('is_position', is_position)}(north, east)"
        else:
            simple = len(step.inputs) == 1 and not step.config.http
            key = as_key(step.inputs[0]) if simple else f"{self.name('key', step.to_key)}({values})"
            self.add(f"by = {key}", f"found = None if by is None else {find}(by{time})")
            asked = "by is not None"
        if rehearsing and step.config.http:
            lacks = self.name("lacks", self.references.answers[place].lacks)
            self.add(
                f"if by and {lacks}(by, out.now):",
                f"    return out.requests.add({self.name('ask', WebRequest)}(*{place!r}, by))",
            )
        missing, unasked = f"missing:{step.name}", UNASKED + step.name
        self.add(
            "if found is None:",
            f"    flags += {(missing,)} if {asked} else {(missing, unasked)}",
            f"    found = {self.name('default', step.default)}",
            f"d[{step.name!r}] = found",
        )

    def compute(self, computed: Mapping[str, Expression]) -> None:
        self.add(*(f"d[{name!r}] = {expression.source}" for name, expression in computed.items()))

    def find_time(self) -> None:
        # A receipt by a clock that could not be checked is at least not after the arrival in Kafka.
        self.add("received = m.received if m.receipt_known else min(m.received, m.ingested)")
        spec = self.plan.decoder and self.plan.decoder.time
        if not spec:
            self.add("t = received", "stamp = None")
            self.add("if m.receipt_guessed:", f"    flags += ({CLOCK!r},)")
            return
        read = self.name("read_stamp", stamp_reader(spec))
        self.add(
            f"t = stamp if {plain_stamp_test(spec, 'stamp')} else {read}(stamp)",
            "stamp = None",
            "if t is None:",
            "    t = received",
            f"    flags += {(UNSTAMPED, CLOCK)} if m.receipt_guessed else {(UNSTAMPED,)}",
        )


def as_key(expression: Expression) -> str:
    if expression.type == "int":
        return f"(f'{{v}}' if type(v := {expression.source}) is int else key_text(v))"
    return f"(v if type(v := {expression.source}) is str and v else key_text(v))"
