"""Turns a test's `input` into readings."""

from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import datetime
from itertools import groupby, islice, starmap
from operator import itemgetter
from typing import Any

from app.analysis.cases import Case, Given
from app.analysis.run import FeedInput, flatten, packed
from app.analysis.series import GAP
from feeds.delivery.entrance import capturer
from feeds.enrich.references import References
from feeds.feedset import FeedSet
from feeds.fields.absence import mark_of
from feeds.fields.converters import converter
from feeds.formats import Row
from feeds.formats.stamp_cells import joined_stamp
from feeds.memory.unique import Seen
from feeds.messages import Message
from feeds.plans.matching import matcher
from feeds.plans.plan import FeedPlan
from feeds.router import Messages, Router
from models.faults import ConfigError, Fault, KeyPath, suggest
from models.outputs import Dead
from models.packs import Pack
from models.readings import Meta, Reading
from models.shapes import Shape, Type
from models.times import format_time, to_datetime

_Row = tuple[dict[str, Any], int, Meta]  # The fields given, the stamp and the envelope.
_Captured = tuple[dict[str, Any], tuple[str, ...]]
_Addressed = tuple[tuple[str, str, type], Any]  # A Row or a message, after its feed and entrance.
_STAMP_AS: dict[str, Callable[[int], int | float | str | datetime]] = {
    "time": to_datetime,
    "str": format_time,
    "int": int,
    "float": float,
}
_ROWS_AT_ONCE = 256


class Timeline:
    """Expands one test's `input` into readings, through the feeds where it needs them."""

    def __init__(
        self,
        feeds: FeedSet,
        references: References,
        case: Case,
        scouted: Collection[str] | None = None,
    ) -> None:
        """With `scouted`, it is a scout's pass, for those feeds."""
        self._feeds = feeds
        self._references = references
        self._case = case
        self._seen = Seen()
        self._in_order: list[_Addressed] = []
        self._router = Router(
            feeds, references, check_clocks=False, only=scouted, emits_above=scouted is not None
        )

    def input(self, given: Given, path: KeyPath) -> FeedInput:
        """Raises ConfigError, here and never while the readings are taken."""
        if given.feed not in self._feeds.shapes:
            remedy = suggest(given.feed, self._feeds.shapes)
            raise ConfigError(Fault((*path, "feed"), f"there is no feed {given.feed!r}", remedy))
        if given.reading is not None:
            rows = self._rows(given, self._feeds.shapes[given.feed], given.feed, path)
            return FeedInput(given.feed, packed(self._complete(given, rows)))
        if given.feed not in self._feeds.plans:
            remedy = "give it a `key` and a `reading`"
            raise ConfigError(Fault(path, f"the feed {given.feed!r} decodes nothing", remedy))
        entrance = self._entrance(given)
        rows = self._rows(given, entrance.incoming, entrance.sources[0], path)
        captured = self._captured(given, entrance, path)
        sent: Iterator[Row | Message]
        if (payload := given.payload) is None:
            sent = self._decoded(entrance, rows, *captured)
        else:
            sent = ((payload, meta) for _, _, meta in rows)
        addressed = (((given.feed, entrance.name, type(each)), each) for each in sent)
        if self._feeds.reads_in_order(given.feed) or self._feeds.remembers_keys(given.feed):
            self._in_order += addressed
            return FeedInput(given.feed, self._by_arrival())
        # `unique` must meet the rows of several inputs in the order in which they are asked for.
        is_single = payload is None and any(each.unique for each in self._feeds.plans.values())
        return FeedInput(given.feed, self._routed(addressed, 1 if is_single else _ROWS_AT_ONCE))

    def _by_arrival(self) -> Iterator[Pack | Dead]:
        """The first input to be read gives the messages of all whose order matters."""
        waiting, self._in_order = sorted(self._in_order, key=lambda it: _arrival(it[1])), []
        yield from self._routed(waiting, _ROWS_AT_ONCE)

    def _routed(self, addressed: Iterable[_Addressed], at_once: int) -> Iterator[Pack | Dead]:
        router, seen = self._router, self._seen
        for (feed, entrance, kind), run in groupby(addressed, itemgetter(0)):
            while some := [each for _, each in islice(run, at_once)]:
                if kind is Row:
                    yield from flatten([router.route_rows(feed, some, seen, entrance)])
                else:
                    yield from flatten(router.route(Messages.of(some), seen, feed))

    def _entrance(self, given: Given) -> FeedPlan:
        """Of a merged feed's inputs, the one that fits the topic, or else that has the fields."""

        def fit(plan: FeedPlan) -> tuple[bool, bool]:
            has_fields = plan.incoming.keys() >= {*(given.data or ()), *given.series}
            return self._matched(plan, given.topic) is not None, has_fields

        return max(self._feeds.entrances(given.feed), key=fit)

    def _matched(self, plan: FeedPlan, topic: str | None) -> dict[str, str] | None:
        kinds = map(self._feeds.source_type, plan.sources)
        found = (matcher(plan.config.match or (), kind)(topic) for kind in kinds)
        return next((each for each in found if each is not None), None)

    def _rows(self, given: Given, shape: Shape, source: str, path: KeyPath) -> Iterator[_Row]:
        form = "data" if given.reading is None else "reading"
        faults: list[Fault] = []
        fixed = _typed_fields(given.data or given.reading or {}, shape, (*path, form), faults)
        series = {
            name: _typed_series(name, values, shape, (*path, "series"), faults)
            for name, values in given.series.items()
        }
        if faults:
            raise ConfigError(*faults)
        arrival = self._case.time_of(given.at or given.time or "0")
        stamp = self._case.time_of(given.time) if given.time else arrival

        def rows() -> Iterator[_Row]:
            for index in range(given.count):
                changing = {name: values[index] for name, values in series.items()}
                if GAP not in changing.values():
                    delay = index * (given.every or 0)
                    yield fixed | changing, stamp + delay, _envelope(given, source, arrival + delay)

        return rows()

    def _captured(self, given: Given, plan: FeedPlan, path: KeyPath) -> _Captured:
        """The fields that `match` takes from the topic, with their flags."""
        values: dict[str, Any] = {}
        if given.topic is None or not plan.config.match:
            return values, ()
        if (texts := self._matched(plan, given.topic)) is None:
            if not plan.captured:
                return values, ()
            problem = f"{given.topic!r} does not fit the `match` of {plan.name}"
            remedy = f"write it like {' or '.join(plan.config.match)}"
            raise ConfigError(Fault((*path, "topic"), problem, remedy))
        values, flags = capturer(plan)(texts)
        for name, value in values.items():
            if name in given.series or str((given.data or {}).get(name, value)) not in (
                str(value),
                texts[name],
            ):
                problem = f"{name!r} comes from the topic, where it is {texts[name]!r}"
                raise ConfigError(Fault(path, problem, "give it in only one place"))
        return values, flags

    def _complete(self, given: Given, rows: Iterator[_Row]) -> Iterator[Reading]:
        blank = dict.fromkeys(self._feeds.shapes[given.feed])
        for fields, stamp, meta in rows:
            reading = Reading(given.feed, given.key or "", stamp, blank | fields, meta)
            self._references.add(reading)
            yield reading

    def _decoded(
        self,
        plan: FeedPlan,
        rows: Iterator[_Row],
        captured: dict[str, Any],
        flags: tuple[str, ...],
    ) -> Iterator[Row]:
        blank = dict.fromkeys(plan.incoming) | {
            name: converter(spec.type, spec)(spec.default)
            for name, spec in plan.config.fields.items()
        }
        time = plan.decoder.time if plan.decoder else None
        time_field = (time and time.only_field) or ""
        parts = list(plan.stamp.names - {"meta"}) if plan.stamp else time.names if time else []
        stamp_as = _STAMP_AS.get(str(plan.incoming.get(time_field)))

        def decoded(fields: dict[str, Any], stamp: int, meta: Meta) -> Row:
            given = fields | captured
            data, sent = blank | given, given.get(time_field, to_datetime(stamp))
            if stamp_as and time_field not in given:
                data[time_field] = stamp_as(stamp)
            elif not time_field and parts and given.keys() >= set(parts):
                sent = None if plan.stamp else joined_stamp(*map(given.get, parts))
            if plan.marks_absence:
                data |= {mark_of(name): name not in given for name in plan.incoming}
            return Row(data, flags, sent, meta)

        return starmap(decoded, rows)


def _arrival(sent: Row | Message) -> int:
    return (sent.meta if isinstance(sent, Row) else sent[1]).received


def _envelope(given: Given, source: str, arrival: int) -> Meta:
    return Meta(
        given.edge,
        source,
        arrival,
        arrival,
        topic=given.topic,
        peer=given.peer,
        attributes=given.attributes,
        tags=given.tags,
    )


def _typed_fields(
    fields: dict[str, Any], shape: Shape, path: KeyPath, faults: list[Fault]
) -> dict[str, Any]:
    """Unlike a device's, a test's bad value is a fault: it would test something else."""
    typed = {}
    for name, value in fields.items():
        if name in shape:
            typed[name] = _typed(value, shape[name], (*path, name), faults)
            continue
        remedy = suggest(name, shape)
        if path[-1] == "data" and not remedy.startswith("did you"):
            remedy = f"enriched and computed fields go in a `reading`; here, {remedy}"
        faults.append(Fault((*path, name), f"there is no field {name!r}", remedy))
    return typed


def _typed_series(
    name: str, values: list[Any], shape: Shape, path: KeyPath, faults: list[Fault]
) -> list[Any]:
    own: list[Fault] = []
    typed = [
        v if v == GAP else _typed_fields({name: v}, shape, path, own).get(name) for v in values
    ]
    faults += own[:1]
    return typed


def _typed(value: Any, type_: Type, path: KeyPath, faults: list[Fault]) -> Any:
    if value is None or type_ == "any":
        return value
    if isinstance(type_, dict):
        if isinstance(value, dict):
            return dict.fromkeys(type_) | _typed_fields(value, type_, path, faults)
        faults.append(Fault(path, f"{value!r} is not a mapping", f"give {', '.join(type_)}"))
        return None
    try:
        return converter(type_)(value)
    except (ValueError, ArithmeticError):
        remedy = "mend it, or write null for a missing value"
        faults.append(Fault(path, f"{value!r} is not of type {type_}", remedy))
        return None
