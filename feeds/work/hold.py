"""A feed's `hold`: a field that a reading lacks takes the last value that its key sent.

    time       10:00   10:01   10:02   10:00:30   10:03   10:04   10:05
    sent       on      absent  off     on         absent  null    absent
    reading    on      on      off     on         off     None    None

Rows are taken in the order of their places, with the heartbeats among them, so that the result is
the same however messages were batched.
"""

from collections import defaultdict
from collections.abc import Iterator
from copy import copy
from typing import Any

from feeds.clocks.pace import shows_a_step
from feeds.fields.absence import absent_in, mark_of
from feeds.fields.typers import flagged
from feeds.memory.held_before import UNKNOWN
from feeds.memory.key_memory import HELD, LISTENED, HeldValues, KeyMemory, OlderRun
from feeds.plans.hold_plan import HoldPlan
from feeds.work.steps import StepOutput, with_fields
from models.blocks import Block
from models.columns import Column
from models.identities import Identities
from models.readings import UNHELD, Beat

MAX_HELD_LENGTH = 4096  # Of a text or bytes.
_TOO_LONG = "\0too long"  # Is remembered in place of a longer one.
_NO_VALUES = (_TOO_LONG, UNKNOWN)


class HoldStep:
    """The step that fills one feed's absent fields, and remembers those that were sent."""

    def __init__(
        self, feed: str, plan: HoldPlan, identities: Identities, remembers: bool = True
    ) -> None:
        """`feed` is an id. One that does not remember is for messages that it has had before."""
        self._source_ids = {name: identities.id_of("source", name) for name in plan.sources}
        self._feed, self._plan, self._remembers = feed, plan, remembers
        self._names = {tag: name for name, tag in plan.tags.items()}

    def fill(self, block: Block, out: StepOutput, keys: Column) -> Block:
        memory = out.seen.keys.draft()  # So that a block which fails leaves no trace.
        fields = [
            (tag, list(block.data[name]), list(absent_in(block, name)))
            for name, tag in self._plan.tags.items()
        ]
        beats = self._beats(out)
        next_beat = next(beats, None)
        changed: dict[str, HeldValues] = {}
        unheld: defaultdict[str, list[int]] = defaultdict(list)  # Rows, by tag.
        meta, before = block.meta, memory.held_before.get(self._feed)
        rows = zip(
            *(block.places, keys, block.times, block.have_true_times()),
            *(meta["edge"], meta["source"], meta["received"], meta["listened"]),
            strict=True,
        )
        for row, (place, key, time, is_true, edge, source, received, since_beat) in enumerate(rows):
            while next_beat and next_beat[0] < place:
                memory.take_beat(self._feed, next_beat[1], self._source_ids)
                next_beat = next(beats, None)
            held = changed.get(name := f"{edge}/{key}") or self._copy(memory, name)
            if self._plan.stale_after is not None and held:
                listened = self._listened(memory, edge, held.source, received, since_beat)
                silence = listened - held.listened
                # Where receipt says nothing of when readings were taken, their stamps do.
                is_undated = received == held.received and not meta["receipt_known"][row]
                if is_undated or source in self._plan.stored_sources:
                    silence = time - held.time
                held = held if silence <= self._plan.stale_after else None
            held = changed[name] = held or HeldValues({}, time, received, source, 0)
            if before:
                position = meta["offset"][row], meta["index"][row]
                held.values = before.complete(held.values, name, position)
            sent = {tag: values[row] for tag, values, absent in fields if not absent[row]}
            known = self._take(held, sent, time, is_true, received)
            if received >= held.received:
                held.received, held.source = received, self._source_ids.get(source, source)
                held.listened = self._listened(memory, edge, held.source, received, since_beat)
            for tag, values, absent in fields:
                if absent[row] and tag in known:
                    if type(value := known[tag]) is str and value in _NO_VALUES:
                        unheld[tag].append(row)
                        if before and value is UNKNOWN:
                            before.note_lack(time, key, self._names[tag])
                        value = None
                    values[row], absent[row] = value, False
        for tag, its_rows in unheld.items():
            block.flags = flagged(block.flags, its_rows, UNHELD + self._names[tag])
        for name, held in changed.items() if self._remembers else ():
            out.seen.keys.put(HELD, self._feed, name, held)
        for name, (_, values, absent) in zip(self._plan.tags, fields, strict=True):
            with_fields(block, {name: values, mark_of(name): absent})
        return block

    def take_beats(self, out: StepOutput) -> None:
        """Once the rows among them are filled."""
        for _, beat in self._beats(out):
            out.seen.keys.take_beat(self._feed, beat, self._source_ids)

    def _beats(self, out: StepOutput) -> Iterator[tuple[int, Beat]]:
        return ((place, notice) for place, notice in out.notices if type(notice) is Beat)

    def _copy(self, memory: KeyMemory, name: str) -> HeldValues | None:
        """Without the fields that an edit has changed, or that are no longer held."""
        if (held := copy(memory.get(HELD, self._feed, name))) is None:
            return None
        held.values = {tag: value for tag, value in held.values.items() if tag in self._names}
        held.times = {tag: time for tag, time in held.times.items() if tag in self._names}
        held.older = copy(held.older)
        return held  # type: ignore[no-any-return]

    def _listened(
        self, memory: KeyMemory, edge: str, source: str, received: int, since_beat: int
    ) -> int:
        """A source that has sent no heartbeat counts as having listened all the time."""
        beat = memory.get(LISTENED, self._feed, f"{edge}/{source}")
        if beat is None:
            return received
        # A redriven message is from before the heartbeat.
        return int(beat.listened + since_beat + min(0, received - beat.received))

    def _take(
        self, held: HeldValues, sent: dict[str, Any], time: int, is_true: bool, received: int
    ) -> dict[str, Any]:
        """Remembers what a reading sent, and gives the values for what it did not."""
        for tag, value in sent.items():
            if type(value) in (str, bytes) and len(value) > MAX_HELD_LENGTH:
                sent[tag] = _TOO_LONG
        is_merged = self._plan.is_merged
        if not is_true or not is_merged:
            if time < held.time if is_true else received < held.received:
                return _take_older(held, sent, time, received)
            older = {}
        else:  # A device's topics overtake one another, so each field has a time of its own.
            older = {tag: sent.pop(tag) for tag in list(sent) if time < held.times.get(tag, time)}
            held.times |= dict.fromkeys(sent, time)
        held.values |= sent
        if is_true and time > held.time:
            held.time = time
        if older:
            return _take_older(held, older, time, received)
        if run := held.older:  # It is over, but for the fields of a device's other topics.
            run.values = {tag: it for tag, it in run.values.items() if tag not in sent}
            held.older = run if is_merged and run.values else None
        return held.values


def _take_older(held: HeldValues, sent: dict[str, Any], time: int, received: int) -> dict[str, Any]:
    """Older readings hold among themselves, and take over if they show a clock's step back."""
    run = held.older
    if run is None or time < run.time:
        run = held.older = OlderRun({}, time, received, time, received)
    run.messages += received > run.received
    run.values, run.time, run.received = run.values | sent, time, received
    held.values = sent | held.values
    known = held.values | run.values
    if shows_a_step(run.messages, time - run.first_time, received - run.first_received):
        held.values, held.time, held.older = known, time, None
        held.times = {tag: min(each, time) for tag, each in held.times.items()}
    return known
