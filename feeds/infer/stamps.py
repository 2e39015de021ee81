"""Chooses a feed's stamp, and says whatever about it the sample does not prove."""

import re
from dataclasses import dataclass, field

from feeds.formats.base import excerpt
from feeds.infer.candidates import Candidate
from feeds.infer.layouts import is_date_alone, is_number, is_plausible, is_time_of_day
from feeds.infer.notes import Hints, Note, unsure
from feeds.infer.records import Records
from feeds.infer.words import is_time_name, last_words
from feeds.infer.zones import CLOSE_MS, fits, fitting_zone, lead_text, zone_offset

_MAX_AHEAD_MS = 30_000  # As a feed's `max_ahead`.
_BY_RECEIPT = "so each reading gets the time of its receipt"
_SPANS = frozenset({"uptime", "runtime", "timeout", "downtime", "lifetime", "airtime", "timezone"})
_TICKS = frozenset({"millis", "ticks"})
_SPREADSHEET_DAYS = range(36_526, 60_000)

Spans = dict[str | None, tuple[int, int]]  # The first and the last stamp of each topic or file.


@dataclass(slots=True)
class Stamp:
    """Where a feed's stamp is, and how it is written. With no `paths`, there is none to trust."""

    paths: tuple[str, ...] = ()
    format: str | None = None
    zone: str | None = None
    is_order_guessed: bool = False
    spans: Spans = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)

    def doubt(self, text: str) -> None:
        self.notes.append(unsure("time", text))

    def reject(self, why: str, remedy: str = "") -> None:
        self.paths = ()
        self.doubt(f"{why}, {_BY_RECEIPT}. {remedy}".strip())


def choose_stamp(records: Records, found: list[Candidate], hints: Hints) -> Stamp:
    if not found:
        return Stamp(notes=[_why_none(records)])
    stamp = Stamp(found[0].paths)
    best = _settle_order([each for each in found if each.paths == stamp.paths], hints, stamp)
    stamp.format = best.layout.format
    for row, time in best.stamps.items():
        first, last = stamp.spans.get(topic := records.metas[row].topic, (time, time))
        stamp.spans[topic] = min(first, time), max(last, time)
    named = " with ".join(map(excerpt, best.paths))
    is_date = all(is_date_alone(best.values[row]) for row in best.stamps)
    if best.leads and not any(map(is_plausible, best.stamps.values())):
        stamp.reject(f"{named} comes from a clock that was never set")
    elif best.leads and is_date:
        stamp.reject(f"{named} is a date with no time of day")
    elif best.stands_still or (
        best.is_of_another_event and len(best.leads) == 1 and not best.keeps_time
    ):
        stamp.reject(f"{named} does not keep time with the messages")
    elif best.leads and best.share < 0.9:
        stamp.reject(f"Only {best.share:.0%} of the messages have {named}")
    elif is_date:
        stamp.doubt(f"{named} has no time of day, so each reading is at midnight.")
    if stamp.paths and best.is_local:
        if not records.has_offset(best.paths):
            _settle_zone(best, named, hints, stamp)
    elif stamp.paths and best.leads:
        _check_clock(best, named, stamp)
    if stamp.paths:
        _name_odd_clocks(best, stamp)
        _name_rivals(best, found, named, stamp)
    return stamp


def _settle_order(ways: list[Candidate], hints: Hints, stamp: Stamp) -> Candidate:
    """Whether the day or the month comes first, where no date is past the 12th."""
    if len(ways) == 1:
        return ways[0]
    by_order = {way.layout.order: way for way in ways}
    if hints.date_order:
        return by_order.get(hints.date_order, ways[0])
    if len(borne_out := [way for way in ways if way.keeps_time]) == 1:
        return borne_out[0]

    def likelihood(way: Candidate) -> tuple[int, bool]:
        """A logger's days are close together, and a clock with AM and PM is usually American."""
        usual = "month" if "%p" in (way.layout.format or "") else "day"
        return min(way.stamps.values()) - max(way.stamps.values()), way.layout.order == usual

    best = max(ways, key=likelihood)
    other = "month" if best.layout.order == "day" else "day"
    stamp.is_order_guessed = True
    stamp.doubt(
        f"{excerpt(best.example)} could have the day or the month first, and is read with the "
        f"{best.layout.order} first. If that is wrong, swap %d and %m, or pass --{other}-first."
    )
    return best


def _settle_zone(best: Candidate, named: str, hints: Hints, stamp: Stamp) -> None:
    leads = best.leads
    if hints.zone:
        stamp.zone = hints.zone
        if leads and not fits(hints.zone, leads):
            stamp.doubt(
                f"{named} does not seem to be in {hints.zone}: it is {lead_text(best.lead)} UTC."
            )
    elif not leads:
        stamp.doubt(
            f"{named} names no time zone, and is read as UTC. If it is local time, add `zone`, or "
            "pass --zone."
        )
    elif fits("UTC", leads):
        stamp.doubt(
            f"{named} names no time zone, and agrees with UTC today. If the devices change to "
            "summer time, add `zone`, or pass --zone."
        )
    elif hints.own_zone and fits(hints.own_zone, leads):
        stamp.zone = hints.own_zone
        stamp.doubt(
            f"{named} names no time zone, and agrees with this machine's today. Check that the "
            "devices change to summer time with it."
        )
    else:
        _guess_zone(best, named, stamp)


def _guess_zone(best: Candidate, named: str, stamp: Stamp) -> None:
    """A guess may go wrong when the clocks change, so the receipt is better where it will do."""
    zone, offsets = fitting_zone(best.leads), {zone_offset([lead]) for lead in best.leads}
    has_batches = len({id(meta) for meta in best.records.metas}) < len(best.records)
    why = f"{named} names no time zone, and is {lead_text(best.lead)} UTC"
    if not zone and abs(best.lead) <= CLOSE_MS:
        stamp.reject(f"{named} names no time zone, and the devices' clocks disagree")
    elif zone and (has_batches or len(offsets) > 1):
        stamp.zone = zone
        stamp.doubt(f"{why}. {zone} fits, but others may too: check `zone`, or pass --zone.")
    elif zone or best.lead > 0 or zone_offset(best.leads) is not None:
        example = f", such as {zone}" if zone else ""
        stamp.reject(why, f"To use the stamps, pass --zone with the devices' own{example}.")
    else:
        stamp.doubt(f"{why}: a wrong clock's, or a backlog. It is read as UTC; or pass --zone.")


def _check_clock(best: Candidate, named: str, stamp: Stamp) -> None:
    why = f"{named} is {lead_text(best.lead)} this machine's clock"
    is_steady = all(abs(lead - best.lead) <= CLOSE_MS for _, lead in best.leads)
    offset = zone_offset(best.leads)
    if offset and offset % 1_800_000 == 0 and is_steady and len(best.leads) > 1:
        stamp.reject(f"{why}, as local time that passes for UTC would be")
    elif best.lead > _MAX_AHEAD_MS:
        stamp.reject(why, "Set whichever clock is wrong, and run this again.")
    elif best.lead < -CLOSE_MS:
        stamp.doubt(f"{why}. Unless that is a backlog, set the devices' clocks, or remove `time`.")


def _name_odd_clocks(best: Candidate, stamp: Stamp) -> None:
    odd = sum(abs(lead - best.lead) > CLOSE_MS for _, lead in best.leads)
    if unset := sum(not is_plausible(each) for each in best.stamps.values()):
        share = unset / len(best.stamps)
        stamp.doubt(f"{share:.0%} of the stamps look like those of a clock that was never set.")
    elif odd and not (stamp.zone and fits(stamp.zone, best.leads, share=1)):
        share = odd / len(best.leads)
        stamp.doubt(f"{share:.0%} of the stamps are out of step with the rest; check those clocks.")


def _name_rivals(best: Candidate, found: list[Candidate], named: str, stamp: Stamp) -> None:
    rivals = [
        each.paths[0]
        for each in found
        if each.paths[0] not in best.paths
        and each.stamps != best.stamps
        and each.rank[:5] == best.rank[:5]
    ]
    if rivals and not best.keeps_time:
        stamp.doubt(f"The stamp is taken to be {named}, but could be {excerpt(rivals[0])}.")
    elif best.is_of_another_event:
        stamp.doubt(f"{named} may not be the time of the reading.")


def _why_none(records: Records) -> Note:
    for path, values in records.columns.items():
        named = last_words(path)
        if (
            not values
            or named == ["t"]
            or _SPANS.intersection(named)
            or not (is_time_name(path) or _TICKS.intersection(named))
        ):
            continue
        value = next(iter(values.values()))
        start = f"{excerpt(path)}, such as {excerpt(str(value))},"
        if is_time_of_day(value):
            return unsure("time", f"{start} has no date, {_BY_RECEIPT}.")
        if is_number(value):
            if re.match(r"\d{5}\b", str(value)) and "date" in named:
                is_day = int(str(value)[:5]) in _SPREADSHEET_DAYS
                what = "a spreadsheet's day number" if is_day else "no date"
                return unsure("time", f"{start} looks like {what}, {_BY_RECEIPT}.")
            return unsure(
                "time", f"{start} is a count, such as of uptime, and no date, {_BY_RECEIPT}."
            )
        if not isinstance(value, bool):
            return unsure(
                "time",
                f"{start} cannot be read as a time, {_BY_RECEIPT}. Give its layout, as in "
                "`time: {field: ts, format: '%y-%m-%d %H:%M'}`.",
            )
    if any(meta.received for meta in records.metas):
        return Note("time", f"The messages have no stamp, {_BY_RECEIPT}.")
    return unsure("time", f"No stamp was found, {_BY_RECEIPT}. If there is one, name it in `time`.")
