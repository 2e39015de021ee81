"""Many starts of one edge: their ledgers, and their times when nobody could check its clock."""

from contextlib import closing

import pytest

from app.dashboard.overview.ledger import MessageLedger, message_ledgers
from edge.spool.queue import Work
from feeds.intake.shipments import Intake
from models.raw import EdgeCounts, Message
from models.status import ROUTE_STATUS
from tests.edge.test_spool import open_spool
from tests.feeds.test_intake import HOUR, NOW, message, payloads, shipment, take

MINUTE = 60_000


class Table(dict):
    """Each shipment is taken by a worker that has just restored this."""

    def take(self, shipment, ingested=NOW):
        intake = Intake()
        intake.restore(self)
        taken = [payload for payload, _ in take(intake, shipment, ingested)]
        assert intake.settle(shipment) is None
        for key, value in intake.changes():
            self.pop(key) if value is None else self.update({key: value})
        return taken

    def ledger(self, unread=None):
        return message_ledgers(map(ROUTE_STATUS.decode, self.values()), unread or {})["e"]["s"]


def test_s32_the_ledgers_of_many_starts_are_few_and_exact_and_know_a_repeat():
    table = Table()
    for epoch in range(1, 201):
        sent = shipment(0, [message(b"a")], epoch, received=3, filtered=2, delivered=1)
        assert table.take(sent, NOW + epoch) == [b"a"]
    assert len(table) <= 10
    whole = MessageLedger(received=600, filtered=400, delivered=200, taken=200)
    assert table.ledger() == whole

    counts = {"received": 3, "filtered": 2, "delivered": 1}
    assert table.ledger({("e", 1): {"s": EdgeCounts(**counts)}}) == whole
    assert table.take(shipment(0, [message(b"a")], 1, same_clock=False, **counts)) == []
    assert table.ledger() == whole

    never_sent = shipment(1, [message(b"b")], 1, same_clock=False, received=4, delivered=2)
    assert table.take(never_sent) == [b"b"]
    for epoch in range(201, 221):
        table.take(shipment(0, [], epoch), NOW + epoch)
    assert table.take(never_sent) == []
    assert table.ledger() == MessageLedger(received=601, filtered=400, delivered=201, taken=201)


def test_epochs_that_wait_in_a_backlog_keep_their_own_ledgers():
    intake = Intake()
    owed = {epoch: {"s": EdgeCounts(received=1)} for epoch in range(1, 51)}
    for epoch in owed:
        sent = shipment(0, [message(b"a")], epoch, same_clock=False, received=1, delivered=1)
        sent.ledgers = {later: it for later, it in owed.items() if later > epoch} | sent.ledgers
        assert (payloads(intake, sent), intake.settle(sent)) == ([b"a"], None)
    ledgers = [ROUTE_STATUS.decode(value) for _, value in intake.changes()]
    assert message_ledgers(ledgers, {})["e"]["s"] == MessageLedger(50, delivered=50, taken=50)


def receipts(folder, boots, started, sent, intake=None):
    """Each boot spools a message at each of its times. The last starts at `started`, and ships."""
    for times in boots:
        with closing(open_spool(folder)) as spool:
            spool.commit(Work([Message("s", time, 0, b"") for time in times]))
    intake, found, delivered = intake or Intake(), [], []
    with closing(open_spool(folder)) as spool:
        while offer := spool.commit(Work(delivered=delivered, offer_bytes=1, started=started)):
            delivered, offer.shipment.sent = [offer], sent
            found += [meta for _, meta in take(intake, offer.shipment)]
    return [((meta.received - NOW) / MINUTE, meta.receipt_guessed) for meta in found]


def ago(*minutes):
    return [NOW - each * MINUTE for each in minutes]


UNSET = [MINUTE, 4 * MINUTE]


@pytest.mark.parametrize(
    ("boots", "todays_error", "expected"),
    [
        ([ago(90, 80)], 0, [(-90, False), (-80, False)]),
        ([UNSET], 0, [(-5, True), (-2, True)]),
        ([UNSET, UNSET], 0, [(-8, True), (-5, True), (-5, True), (-2, True)]),
        ([UNSET, ago(90, 80)], 0, [(-93, True), (-90, True), (-90, False), (-80, False)]),
        ([ago(-500, -503)], 0, [(-5, True), (-2, True)]),
        ([ago(150, 140)], HOUR, [(-90, False), (-80, False)]),
        ([UNSET], NOW - 3 * MINUTE, [(-5, True), (-2, True)]),
        ([ago(90, 80)], NOW - 3 * MINUTE, [(-90, False), (-80, False)]),
    ],
)
def test_a_boot_with_an_impossible_clock_is_put_as_late_as_it_can_have_been(
    tmp_path, boots, todays_error, expected
):
    sent = NOW - todays_error
    assert receipts(tmp_path, boots, sent - 2 * MINUTE, sent) == expected


def test_a_clock_that_came_back_with_the_time_that_it_last_saved_is_not_believed(tmp_path):
    intake = Intake()
    intake.ledger("e", 1).lag, intake.ledger("e", 1).last_time = 0, NOW - 60 * MINUTE
    found = receipts(tmp_path, [ago(100, 99)], NOW, NOW, intake)
    assert found == [(-1, True), (0, True)]


def test_1970_from_an_edge_that_cannot_say_when_it_ran_is_flagged_too():
    [(_, meta)] = take(Intake(), shipment(0, [message(b"a", MINUTE)], same_clock=False))
    assert (meta.received, meta.receipt_guessed) == (NOW, True)
