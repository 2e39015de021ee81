"""Whatever breaks, every output is exact and the ledger adds up. CHAOS_SEED picks other faults."""

import time

import pytest

from tests.chaos.faults import KINDS
from tests.chaos.outputs import Outputs, expected_ledger, ledger_in, settled_status
from tests.chaos.site import WORKERS
from tests.chaos.storm import SEEDS, Storm, plan
from tests.chaos.traffic import Traffic
from tests.support import wait_for

SEED = SEEDS[0]
MOST_LOG_LINES_A_FAULT = 30
FULL_LENGTH = [pytest.mark.chaos, pytest.mark.timeout(3600)]


@pytest.mark.parametrize(
    "times_each", [pytest.param(1, id="short"), pytest.param(7, id="full", marks=FULL_LENGTH)]
)
def test_nothing_is_lost_or_doubled(site, times_each, capsys):
    began = time.monotonic()
    with capsys.disabled(), Outputs(site) as outputs:
        with Traffic(site.mosquitto, SEED) as traffic:
            storm = Storm(site, traffic, outputs)
            storm.run(plan(SEED, KINDS * times_each))
        storm.wait_for_outputs(traffic.trucks[-1].time)
        status = wait_for(lambda: settled_status(site), "a healthy status with nothing waiting")
        workers = [site.workers[name] for name in WORKERS]
        assert [it.process.wait_ready(it.web).stop() for it in workers] == [0, 0, 0]
        assert [edge.process.stop() for edge in site.edges.values()] == [0, 0]
        print(f"\nSeed {SEED}, {time.monotonic() - began:.0f} s", *storm.report(), sep="\n")

        assert outputs.differences(traffic) == {}
    assert ledger_in(status) == expected_ledger(traffic)
    assert len(storm.struck) == times_each * len(KINDS)
    logs = "".join(process.log.read_text() for process in site.processes.started)
    assert "Traceback" not in logs
    assert logs.count("\n") < MOST_LOG_LINES_A_FAULT * len(storm.struck)


def test_a_plan_is_seeded_and_its_faults_never_share_a_target():
    rounds = plan(1, KINDS * 7)
    assert rounds == plan(1, KINDS * 7) != plan(2, KINDS * 7)
    assert sum(map(len, rounds)) >= 200
    for faults in rounds:
        needs = [need for fault in faults for need in fault.needs]
        assert len(needs) == len(set(needs))
