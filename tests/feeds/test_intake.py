import pytest

from feeds.intake.parts import PartialMessages
from feeds.intake.shipments import Intake, Loss, Run
from models.raw import MESSAGE, EdgeCounts, Message, MessagePart, Shipment

NOW = 1_767_225_600_000
HOUR = 3_600_000


def message(payload, received=NOW):
    return Message("s", received, 0, payload)


def shipment(sequence, entries, epoch=1, sent=NOW, same_clock=True, **counts):
    ledgers = {epoch: {"s": EdgeCounts(**counts)}} if counts else {}
    return Shipment("e", epoch, sequence, entries, sent, same_clock, {}, ledgers)


def take(intake, shipment, ingested=NOW):
    runs = [item for item in intake.open(shipment, 0, 0, ingested) if isinstance(item, Run)]
    for run in runs:
        intake.count(shipment, run.source, len(run.messages), 0)
    return [pair for run in runs for pair in run.messages]


def payloads(intake, shipment):
    return [payload for payload, _ in take(intake, shipment)]


def restored(share, kind, *arguments):
    fresh = kind(*arguments)
    fresh.restore({key: value for key, value in share.changes() if value is not None})
    return fresh


def test_a_resent_entry_is_dropped_even_when_shipped_with_new_ones():
    intake = Intake()
    assert payloads(intake, shipment(0, [message(b"a"), message(b"b")])) == [b"a", b"b"]
    intake = restored(intake, Intake)

    assert payloads(intake, shipment(1, [message(b"b"), message(b"c")])) == [b"c"]
    assert payloads(intake, shipment(0, [message(b"a")])) == []
    assert (intake.ledger("e", 1).repeats, intake.ledger("e", 1).next_sequence) == (2, 3)


def test_a_cloned_spool_loses_nothing():
    intake = Intake()
    assert payloads(intake, shipment(0, [message(b"a")], epoch=1)) == [b"a"]
    assert payloads(intake, shipment(0, [message(b"b")], epoch=2)) == [b"b"]
    assert payloads(intake, shipment(1, [message(b"c")], epoch=1)) == [b"c"]


def parts_of(payload):
    whole = MESSAGE.encode(message(payload))
    return [MessagePart(n, 3, whole[n * 40 : None if n == 2 else (n + 1) * 40]) for n in range(3)]


def test_parts_are_joined_across_a_restore_and_then_deleted():
    parts, large = PartialMessages(), parts_of(b"x" * 100)
    intake = Intake(parts)
    assert payloads(intake, shipment(0, large[:2])) == []
    parts = restored(parts, PartialMessages)

    assert payloads(restored(intake, Intake, parts), shipment(2, large[2:])) == [b"x" * 100]
    assert [value for _, value in parts.changes()] == [None, None]


def test_parts_of_two_messages_are_never_joined_over_a_gap():
    intake = Intake()
    payloads(intake, shipment(0, parts_of(b"x" * 100)[:1]))

    assert payloads(intake, shipment(4, [*parts_of(b"y" * 100)[1:], message(b"z")])) == [b"z"]


def test_a_loss_is_reported_once_and_the_ledger_adds_up():
    intake = Intake()
    late = shipment(7, [message(b"a")], received=8, evicted=3, delivered=5)

    take(intake, late)
    assert intake.settle(late) == Loss("e", evicted=3, expired=4, damaged=0)
    take(intake, late)
    assert intake.settle(late) is None

    ledger = intake.ledger("e", 1)
    assert (ledger.taken, ledger.expired) == ({"s": 1}, {"s": 4})


@pytest.mark.parametrize("error", [-NOW + 60_000, -HOUR, HOUR, 40_000])
def test_receipts_on_a_wrong_clock_are_put_right(error):
    spooled = shipment(0, [message(b"a", NOW + error - 9_000)], sent=NOW + error)

    [(_, meta)] = take(Intake(), spooled)

    assert (meta.received, meta.receipt_known) == (NOW - 9_000, True)


def test_a_shipment_held_up_on_the_way_does_not_move_its_receipts():
    intake = Intake()
    take(intake, shipment(0, [message(b"a")]))

    [(_, meta)] = take(intake, shipment(1, [message(b"b")]), ingested=NOW + HOUR)

    assert (meta.received, meta.receipt_known) == (NOW, False)
