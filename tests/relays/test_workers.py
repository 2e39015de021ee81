"""What the workers make of shipments that came through relays."""

import random

import pytest

from agents.route.edge_problems import EdgeProblems
from app.dashboard.overview.ledger import MessageLedger, message_ledgers
from feeds.intake.parts import PartialMessages
from feeds.intake.route_status import RouteStatus
from feeds.intake.shipments import Run
from models.config import Config
from models.problems import Reporter
from models.raw import (
    MESSAGE,
    EdgeCounts,
    EdgeHealth,
    Heartbeat,
    Hop,
    Message,
    MessagePart,
    Shipment,
    SourceBeat,
)
from models.readings import Beat
from models.versioned import UnreadableRecord

NOW = 1_767_225_600_000
MINUTE, HOUR = 60_000, 3_600_000


def messages(first, end, at=NOW):
    return [Message("s", at, 0, b"%d" % number) for number in range(first, end)]


def heartbeat(at):
    return Heartbeat(at, 5000, {"s": SourceBeat(5000)}, EdgeHealth())


def shipped(sequence, entries, *relays, epoch=1, at=NOW, held=0, timed=True, total=None, **more):
    """Sent when the edge's clock showed `at`, with `total` messages delivered by its end."""
    total = sequence + len(entries) if total is None else total
    ledgers = {epoch: {"s": EdgeCounts(total, delivered=total)}}
    via = [Hop(name, held * (name == relays[0]), timed) for name in relays]
    return Shipment("e", epoch, sequence, entries, at + held, True, {}, ledgers, via=via, **more)


class Task:
    """A route task, which is restored from what it has stored before each shipment."""

    def __init__(self):
        self.taken, self.beats, self.lost, self.blamed = [], [], 0, []
        self._stored = {}, {}

    def take(self, shipment, ingested=NOW):
        (parts := PartialMessages()).restore(self._stored[0])
        self.status = status = RouteStatus(0, parts)
        status.restore(self._stored[1])
        watcher = EdgeProblems(Config(), reporter := Reporter())
        for entry in status.open(shipment, 0, 0, ingested, watcher):
            self.taken += entry.messages if isinstance(entry, Run) else []
            self.beats += [entry] if isinstance(entry, Beat) else []
        for loss in reporter.take_noted():
            self.lost += loss.values["expired"]
            self.blamed.append(loss.key)
        for stored, share in zip(self._stored, (parts, status), strict=True):
            for key, value in share.changes():
                stored.pop(key, None) if value is None else stored.update({key: value})
        return self

    def numbers(self):
        return [int(payload) for payload, _ in self.taken]

    def ledger(self, *epochs):
        ledgers = [self.status.intake.ledger("e", epoch) for epoch in epochs or [1]]
        return message_ledgers(ledgers, {})["e"]["s"]

    def receipts(self):
        return [meta.received - NOW for _, meta in self.taken]


@pytest.mark.parametrize("new", [["b"], [], ["a"]], ids=["another", "direct", "same name"])
def test_what_an_old_relay_holds_is_awaited_and_then_taken_once(new):
    task = Task().take(shipped(0, messages(0, 3), "a"))
    task.take(shipped(5, messages(5, 8), *new, moves=1), NOW + 1)
    assert task.ledger() == MessageLedger(8, delivered=8, waiting=2, taken=6)

    for _ in range(2):
        task.take(shipped(3, messages(3, 6), "a", held=MINUTE), NOW + MINUTE)
    assert task.numbers() == [0, 1, 2, 5, 6, 7, 3, 4]
    assert (task.ledger(), task.lost) == (MessageLedger(8, delivered=8, taken=8), 0)
    assert task.status.edges["e"].via == new
    assert task.status.intake.ledger("e", 1).gaps == 0


def test_what_never_comes_from_an_old_relay_is_lost_and_is_still_taken_later():
    task = Task().take(shipped(0, messages(0, 3), "a")).take(shipped(5, messages(5, 6), "b"))
    assert task.take(shipped(0, [], "b", epoch=2, at=NOW + HOUR - 1), NOW + HOUR - 1).lost == 0
    assert task.take(shipped(0, [], "b", epoch=2, at=NOW + HOUR), NOW + HOUR).lost == 2
    assert task.ledger() == MessageLedger(6, delivered=6, expired=2, taken=4)
    assert task.blamed == ["a"]

    task.take(shipped(3, messages(3, 5), "a", held=9 * HOUR), NOW + 9 * HOUR)
    assert (task.ledger(), task.lost) == (MessageLedger(6, delivered=6, taken=6), 2)


@pytest.mark.parametrize("heard_before", [True, False])
def test_a_relay_that_loses_its_spool_is_found_out_at_once(heard_before):
    task = Task().take(shipped(0, messages(0, 3), "a", "b")) if heard_before else Task()
    assert task.take(shipped(7, messages(7, 8), "a", "b")).lost == (4 if heard_before else 7)
    assert task.blamed == ["a"]


def test_an_overtaken_heartbeat_passes_no_time_and_changes_no_status():
    task = Task().take(shipped(0, [heartbeat(NOW)], "b", epoch=2, total=0, moves=1))
    old = [heartbeat(NOW - HOUR), *messages(0, 1, NOW - HOUR), heartbeat(NOW - HOUR + 5000)]
    task.take(shipped(0, old, "a", at=NOW - HOUR + 5000, held=HOUR, total=1), NOW + 5000)
    assert ([beat.time for beat in task.beats], task.receipts()) == ([NOW], [-HOUR])
    status = task.status.edges["e"]
    assert (status.heartbeat_time, status.last_seen, status.via) == (NOW, NOW, ["b"])


def test_an_overtaken_run_that_was_never_online_keeps_its_times():
    task = Task().take(shipped(0, [heartbeat(NOW)], "b", epoch=2, total=0, moves=1))
    past = {"began": NOW - 5 * HOUR, "leeway": 3 * HOUR}
    old = shipped(0, messages(0, 1, NOW - 5 * HOUR), "a", at=NOW - HOUR, held=HOUR, **past)
    old.same_clock = False
    assert task.take(old, NOW + 1).receipts() == [-5 * HOUR]


def test_a_part_with_an_impossible_number_is_refused():
    with pytest.raises(UnreadableRecord, match="number is impossible"):
        Task().take(shipped(5, [MessagePart(-1, 3, b"")], "a"))


@pytest.mark.parametrize("relay", ["a", "b"])
@pytest.mark.parametrize("missing", [0, 3])
def test_the_rules_are_told_once_of_messages_that_are_missing(relay, missing):
    task = Task().take(shipped(0, [heartbeat(NOW)], "a", total=0))
    for n in (1, 2):
        task.take(shipped(4 + n, messages(0, 1), relay, total=missing + n), NOW + 1)
    told = Beat("e", NOW, 5000, {}, merged_until=NOW + 1 + HOUR)
    assert task.beats[1:] == [told] * bool(missing)


@pytest.mark.parametrize("seed", range(20))
def test_any_split_between_two_relays_loses_and_doubles_nothing(seed):
    generator, entries, totals, sent = random.Random(seed), [], [], []
    for number in range(12):
        sent.append(payload := (b"%d" % number).ljust(generator.choice([1, 200])))
        whole = MESSAGE.encode(message := Message("s", NOW, 0, payload))
        chunks = [whole[start : start + 50] for start in range(0, len(whole), 50)]
        parts = [MessagePart(index, len(chunks), chunk) for index, chunk in enumerate(chunks)]
        entries += parts if len(parts) > 1 else [message]
        totals += [number] * (len(parts) - 1) + [number + 1]

    def by(relay, first, end, **more):
        while first < end:
            last = min(end, first + generator.randint(1, 4))
            yield shipped(first, entries[first:last], relay, total=totals[last - 1], **more)
            first = last

    moved = generator.randrange(1, len(entries))
    resent = generator.randint(max(0, moved - 3), moved)
    queues = [list(by("a", 0, moved)), list(by("b", resent, len(entries), moves=1))]
    task = Task()
    while queues := [queue for queue in queues if queue]:
        task.take(generator.choice(queues).pop(0))
    assert sorted(payload for payload, _ in task.taken) == sorted(sent)
    assert (task.ledger(), task.lost) == (MessageLedger(12, delivered=12, taken=12), 0)
    assert task._stored[0] == {}


@pytest.mark.parametrize("error", [0, -3 * HOUR, 2 * HOUR, -NOW + MINUTE])
def test_time_in_a_relay_is_not_taken_for_a_wrong_clock(error):
    task = Task()
    for n in range(3):
        at = NOW + error + n * MINUTE
        shipment = shipped(n, messages(n, n + 1, at), "a", "b", at=at, held=HOUR - n * MINUTE)
        task.take(shipment, NOW + HOUR)
    assert task.receipts() == [0, MINUTE, 2 * MINUTE]
    assert task.status.edges["e"].clock_error_ms == error


def test_shipments_that_one_stall_delayed_together_move_no_clock():
    task = Task().take(shipped(0, messages(0, 1), "a"))
    for n in (1, 2, 3):
        task.take(shipped(n, messages(n, n + 1), "a"), NOW + MINUTE)
    assert task.receipts() == [0] * 4


@pytest.mark.parametrize("guess", [0, 9 * HOUR])
def test_a_restarted_relays_guess_moves_no_clock(guess):
    unchecked = Task().take(shipped(0, messages(0, 1), "a", held=guess, timed=False), NOW + HOUR)
    assert unchecked.receipts() == [0]

    slow = NOW - 3 * HOUR
    task = Task().take(shipped(0, messages(0, 1, slow), "a", at=slow))
    untimed = {"held": guess, "timed": False}
    task.take(shipped(1, messages(1, 2, slow), "a", at=slow, **untimed), NOW + HOUR)
    task.take(shipped(2, messages(2, 3), "a", stepped=3 * HOUR, **untimed), NOW + HOUR + 1)
    assert task.receipts() == [0, 0, 0]


def test_an_unset_clock_goes_by_the_guess_of_a_restarted_relay():
    shipment = shipped(0, messages(0, 1, MINUTE), "a", at=MINUTE, held=HOUR, timed=False)
    assert Task().take(shipment, NOW + HOUR).receipts() == [0]


@pytest.mark.parametrize(("before", "moves"), [([], 0), (["a"], 1)], ids=["direct", "relayed"])
def test_the_backlog_of_a_new_relay_that_has_restarted_passes_time(before, moves):
    task = Task().take(shipped(0, [heartbeat(NOW)], *before, total=0))
    untimed = {"at": NOW + MINUTE, "timed": False, "total": 0}
    new = shipped(0, [heartbeat(NOW + MINUTE)], "b", epoch=2, moves=moves, **untimed)
    assert [it.time for it in task.take(new, NOW + HOUR).beats] == [NOW, NOW + MINUTE]
    if before:
        old = shipped(1, [heartbeat(NOW + 5000)], *before, **untimed)
        assert len(task.take(old, NOW + HOUR + 1).beats) == 2


def test_the_rules_are_told_of_an_earlier_run_whose_end_is_in_the_old_relay():
    task = Task().take(shipped(0, [heartbeat(NOW)], "a", total=0))
    first = shipped(0, messages(0, 1), "b", epoch=2, moves=1)
    first.ledgers[1] = {"s": EdgeCounts(2, delivered=2)}
    assert [it.merged_until for it in task.take(first).beats] == [0, NOW + HOUR]
