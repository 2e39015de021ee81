"""Generates the function that does a feed's work on one reading, with its expressions inlined.

It comes in two forms. A source's is `run(d, m, flags, stamp, out)` and starts by finding the time.
A feed's is `run(d, m, flags, stamp, out, t, k)`. In both, `d` is the data, `m` the envelope,
`t` the time, `k` the key, and `out` the Output being filled. For a small feed it reads:

    t = read_stamp(stamp)
    ...                                     # wrong clocks
    found = None if (by := ...) is None else find_0(by)
    if found is None:
        flags += ('missing:sky',)
    d['sky'] = found
    d['foggy'] = ...                        # set
    k = ...
    reading = Reading('truck', k, t, d, m, flags, stamp)
    out.readings.append(reading)
    derived_0(d, m, flags, stamp, out, t, k)
"""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from feeds.clean_way import CleanCode
from feeds.code import FeedCode, Run, as_key
from feeds.enrich.web import WebRequest
from feeds.feedset import FeedSet
from feeds.fields import converter, field_converter
from feeds.formats.base import storable
from feeds.local_time import second_pass_test, settler
from feeds.matching import Matcher, matcher
from feeds.plan import FeedPlan
from feeds.references import References
from feeds.stamps import has_wrong_unit, moment_reader
from feeds.unique import Seen
from models.readings import CLOCK, Reading
from models.status import FeedCounts
from models.times import DAY_MS

Capture = Callable[[dict[str, Any], Mapping[str, str]], tuple[str, ...]]

MAX_KEY_LENGTH = 1024
_LIVE_SOURCES = ("mqtt", "tcp", "http")
_LIVE_MAX_BEHIND = 30 * DAY_MS


class Output:
    """What the generated functions fill in: readings, counts, failures and web requests."""

    __slots__ = ("counts", "dropped_flags", "failures", "now", "readings", "requests", "seen")

    def __init__(self, feeds: Collection[str], seen: Seen, now: int = 0) -> None:
        self.seen = seen
        self.now = now  # Web answers that expire by then are asked for again.
        self.readings: list[Reading] = []
        self.counts = {feed: FeedCounts() for feed in feeds}
        self.dropped_flags: Counter[tuple[str, tuple[str, ...]]] = Counter()  # By feed and flags.
        self.failures: list[tuple[str, str]] = []  # Feed and reason, until they are dead letters.
        self.requests: set[WebRequest] = set()


@dataclass(frozen=True, slots=True)
class Mode:
    """Which feeds run, and what they leave behind."""

    running: Collection[str]
    emitting: Collection[str]  # The others run only to feed or enrich these.
    check_clocks: bool = True
    repeating: bool = False  # The feeds that do not emit have had these messages before.
    rehearsing: bool = False  # Only collect the web requests that a real run would need.
    source_type: str = ""
    compact: Collection[str] = ()
    unmatched: Collection[str] = ()  # The feeds whose `match` is skipped.


def build_pipeline(
    plan: FeedPlan, feedset: FeedSet, references: References, mode: Mode, parent: str | None = None
) -> Run:
    """The source's form or, given the feed that it reads, the feed's. It never raises."""
    code = _write(FeedCode(plan, feedset, references), mode, parent)
    return code.function("d, m, flags, stamp, out" + ", t, k" * (parent is not None))


def source_pipelines(
    plan: FeedPlan, feedset: FeedSet, references: References, mode: Mode
) -> tuple[Run, Run | None]:
    """The source's form, and the same for a clean record if the feed can have one."""
    run = build_pipeline(plan, feedset, references, mode)
    if not plan.decoder or not plan.decoder.clean:
        return run, None
    is_read = plan.name in feedset.reference_feeds or any(_children(plan, feedset, mode))
    code = CleanCode(plan, feedset, references, plan.name in mode.compact and not is_read)
    return run, _write(code, mode, None).function("record, captured, m, flags, out")


def _children(plan: FeedPlan, feedset: FeedSet, mode: Mode) -> list[FeedPlan]:
    return [p for p in feedset.plans.values() if plan.name in p.parents and p.name in mode.running]


def _write(code: FeedCode, mode: Mode, parent: str | None) -> FeedCode:
    plan, feedset = code.plan, code.feedset
    if parent is None:
        _settle_local_times(code)
        code.find_time()
        _check_clock(code, mode)
        _drop_twins(code, mode)
    else:
        _take_over(code, mode)
    code.fill_in(feedset.shapes[parent] if parent else plan.decoder.shape if plan.decoder else {})
    for step in plan.steps:
        code.enrich(step, mode.rehearsing)
    code.compute(plan.computed)
    _find_key(code, mode, parent)
    if plan.where:
        code.add(f"if not {plan.where.source}:", *_drop(plan, mode))
    _keep(code, mode)
    code.lines = ["try:", *(f"    {line}" for line in code.lines), "except Exception as error:"]
    code.add(f"    return out.failures.append(({plan.name!r}, {code.name('why', why)}(error)))")
    for child in _children(plan, feedset, mode):
        run = build_pipeline(child, feedset, code.references, mode, plan.name)
        code.add(f"{code.name('derived', run)}(data, m, flags, stamp, out, t, k)")
    return code


def why(error: Exception) -> str:
    """A dead letter's reason. A ValueError already says it in the user's terms."""
    reason = str(error) if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
    return storable(reason[:500])


def topic_matcher(plan: FeedPlan, mode: Mode) -> Matcher | None:
    """Where `match` is skipped, a topic that fits still fills its fields."""
    if not plan.config.match:
        return None
    match = matcher(plan.config.match, mode.source_type)
    return (lambda topic: match(topic) or {}) if plan.name in mode.unmatched else match


def capturer(plan: FeedPlan) -> Capture:
    """The function puts what `match` captured into the data, and gives the flags of that."""
    specs, types = plan.config.fields, plan.incoming
    converters = {
        name: field_converter(specs[name]) if name in specs else converter(type_)
        for name in plan.captured
        if isinstance(type_ := types[name], str) and type_ != "any"
    }

    def capture(data: dict[str, Any], texts: Mapping[str, str]) -> tuple[str, ...]:
        flags: tuple[str, ...] = ()
        for name, text in texts.items():
            try:
                data[name] = converters[name](text)
            except (ValueError, ArithmeticError):
                data[name] = None
                flags += (f"invalid:{name}",)
        return flags

    return capture


def _settle_local_times(code: FeedCode) -> None:
    plan, decoder = code.plan, code.plan.decoder
    assert decoder
    zones = {f"d[{name!r}]": zone for name, zone in decoder.zones.items()}
    if decoder.time and decoder.time.zone:
        code.add(f"stamp = {code.name('read_moment', moment_reader(decoder.time))}(stamp)")
        zones["stamp"] = decoder.time.zone
    # The key is computed later, but what it is made of tells the senders apart as well.
    parts = [f"d.get({name!r})" for name in sorted(plan.decoded_in_key)]
    sender = f"({', '.join(parts)},)" if parts else "m.topic"
    for value, zone in zones.items():
        settle = code.name("settle", settler(zone, f"{plan.name}/{value}"))
        code.add(f"{value} = {settle}({value}, {sender}, m, out.seen.last_rows)")


def _check_clock(code: FeedCode, mode: Mode) -> None:
    feed, decoder = code.plan.config, code.plan.decoder
    behind = feed.max_behind
    if behind is None:
        behind = _LIVE_MAX_BEHIND if mode.source_type in _LIVE_SOURCES else False
    tests = []
    if feed.max_ahead is not False:
        tests.append(f"t - (received if m.receipt_known else m.ingested) > {feed.max_ahead}")
    if behind is not False:
        tests.append(f"received - t > {behind}")
    if not mode.check_clocks:
        tests.clear()
    if decoder and decoder.time and decoder.time.unit and feed.max_behind is not False:
        tests.append(f"{code.name('has_wrong_unit', has_wrong_unit)}(t)")
    if tests and decoder and decoder.time:
        code.add(
            f"elif {' or '.join(tests)}:",
            "    stamp, t = t, received",
            f"    flags += ({CLOCK!r},)",
        )


def _drop_twins(code: FeedCode, mode: Mode) -> None:
    plan = code.plan
    twins = plan.decoder and plan.decoder.format.twins
    if twins and not (mode.rehearsing or mode.repeating):
        values = ", ".join(f"d[{name!r}]" for name in twins.fields)
        event = f"{plan.name!r}, [{values}], d[{twins.mark!r}] is None, t, {twins.within}"
        code.add(f"if out.seen.is_twin({event}):", *_drop(plan, mode))


def _take_over(code: FeedCode, mode: Mode) -> None:
    plan = code.plan
    match = topic_matcher(plan, mode)
    if match:
        code.add(f"if (texts := {code.name('match', match)}(m.topic)) is None:", "    return")
    if plan.captured or plan.steps or plan.computed:
        code.add("d = d.copy()")
    if plan.captured:
        code.add(f"flags += {code.name('capture', capturer(plan))}(d, texts)")


def _find_key(code: FeedCode, mode: Mode, parent: str | None) -> None:
    plan = code.plan
    if key := plan.key or (None if parent else plan.format_key):
        reason = f"the reading has no key: `{key.text}` has no value"
        too_long = f"the reading's key, `{key.text}`, is over {MAX_KEY_LENGTH:,} characters long"
        code.add(
            f"k = {as_key(key)}",
            f"if k is None or len(k) > {MAX_KEY_LENGTH}:",
            f"    raise ValueError({too_long!r} if k else {reason!r})",
        )
    elif not parent:
        by_topic = mode.source_type == "mqtt"
        code.add(f"k = {'m.topic or ' * by_topic}{plan.name!r}")


def _drop(plan: FeedPlan, mode: Mode) -> list[str]:
    counted = [
        f"    out.counts[{plan.name!r}].dropped += 1",
        f"    if flags: out.dropped_flags[{plan.name!r}, flags] += 1",
    ]
    return [*(counted if plan.name in mode.emitting else ()), "    return"]


def _keep(code: FeedCode, mode: Mode) -> None:
    name = code.plan.name
    code.build_data()
    if mode.rehearsing:
        return
    emitting = name in mode.emitting
    first_time = emitting or not mode.repeating
    if first_time:
        _drop_repeats(code, mode)
    code.add(f"reading = Reading({name!r}, k, t, data, m, flags, stamp)")
    if name in code.feedset.reference_feeds and first_time:
        code.add(f"{code.name('refer', code.references.add)}(reading)")
    if emitting:
        code.add("out.readings.append(reading)", f"out.counts[{name!r}].kept += 1")


def _drop_repeats(code: FeedCode, mode: Mode) -> None:
    plan = code.plan
    if not (unique := plan.unique):
        return
    code.add(f"values = [{', '.join(each.source for each in plan.unique_values)}]")
    if plan.config.unique:
        # Two readings that both lack a serial number are not the same for that.
        whole = ", ".join(f"d[{name!r}]" for name in plan.incoming)
        code.add("if None in values:", f"    values += [k, {whole}]")
    time = (decoder := code.feedset.entrance(plan.name).decoder) and decoder.time
    if time and time.zone and any(time.field in each.names for each in plan.unique_values):
        # As text, the stamps of the hour that autumn repeats are the same in both passes.
        code.add(f"if {code.name('is_second_pass', second_pass_test(time.zone))}(t):")
        code.add("    values.append('again')")
    test = f"out.seen.repeats({plan.name!r}, values, t, {unique.within}, {unique.remember})"
    code.add(f"if {test}:", *_drop(plan, mode))
