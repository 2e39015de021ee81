"""Either the outputs equal the independent calculation, or a built-in alert said why not."""

import time
from collections import Counter
from dataclasses import dataclass, field

import pytest

from tests.chaos.faults import KINDS
from tests.chaos.fridges import Fridges
from tests.chaos.outputs import Outputs, expected_ledger, ledger_in, settled_status
from tests.chaos.storm import SEEDS, Storm, plan
from tests.chaos.told import Told, unexplained
from tests.chaos.traffic import Traffic
from tests.chaos.troubles import TROUBLES
from tests.support import wait_for

FULL_LENGTH = [pytest.mark.chaos, pytest.mark.timeout(3600)]
BRIEF_TROUBLES = [kind for kind in TROUBLES if kind.lasts_s[1] < 20]


@dataclass(kw_only=True)
class ShopStorm(Storm):
    fridges: Fridges
    told: Told
    forgettings: list[tuple[float, float]] = field(default_factory=list)

    def wait_for_outputs(self, stamp):
        """No message of one round may still be queued when the next makes a broker forget."""
        waits_s, began = super().wait_for_outputs(stamp), time.time()
        for edge, key in {(it.edge, it.key) for it in self.fridges.newest()}:
            wait_for(lambda k=key: self._has_posted(k, began), f"{key} to come through {edge}")
        return waits_s

    def _has_posted(self, key, since):
        posts = (post.json for post in self.site.erp.accepted()[-50:])
        newest = max(
            (it["data"]["n"] for post in posts for it in post if it["key"] == key), default=0
        )
        due = [it.n for it in self.fridges.sent if it.key == key and it.at <= since]
        return newest >= max(due, default=1)


@pytest.mark.parametrize(
    ("seed", "kinds"),
    [
        pytest.param(SEEDS[0], BRIEF_TROUBLES, id="short"),
        *(
            pytest.param(s, 2 * KINDS + 4 * TROUBLES, id=f"full-{s}", marks=FULL_LENGTH)
            for s in SEEDS
        ),
    ],
)
def test_outputs_are_exact_or_a_built_in_alert_says_why_not(shop, seed, kinds, capsys):
    began = time.monotonic()
    with capsys.disabled(), Outputs(shop) as outputs:
        told = Told(shop, outputs)
        with Fridges(shop.fridge_broker) as fridges:
            with Traffic(shop.mosquitto, seed) as traffic:
                storm = ShopStorm(shop, traffic, outputs, fridges=fridges, told=told)
                storm.run(plan(seed, kinds))
            storm.wait_for_outputs(traffic.trucks[-1].time)
            status = wait_for(lambda: settled_status(shop), "a status with nothing waiting")
            # Each of the others resolves by itself. These two wait for the events to stay away.
            lasting = {"data_lost", "dead_letters", "wrong_clock"}
            wait_for(lambda: {it["rule"] for it in told.open()} <= lasting, "alerts to resolve")
        redrive = shop.processes.run("dead", "redrive", "--source", "sink:erp", config=shop.config)
        assert redrive.returncode == 0, redrive.stderr
        wait_for(lambda: _nothing_in(unexplained(storm)[0]), "the last windows to close")
        fired = Counter(alert["rule"] for alert in told.fired())
        print(f"\nSeed {seed}, {time.monotonic() - began:.0f} s", *storm.report(), sep="\n")
        print(f"Of {len(fridges.sent):,} fridges' messages, explained:", unexplained(storm)[1])
        print("Built-in alerts:", dict(fired))

        assert outputs.differences(traffic) == {}
    assert ledger_in(status) == expected_ledger(traffic)
    assert len(storm.struck) == len(kinds)
    assert "Traceback" not in "".join(it.log.read_text() for it in shop.processes.started)


def _nothing_in(differences):
    assert not differences, str(differences)
    return True
