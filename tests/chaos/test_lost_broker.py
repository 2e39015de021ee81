"""Two brokers of three are enough, whether the third refuses connections or says nothing."""

import time

import pytest

from tests.chaos.faults import kill_broker, pause_broker
from tests.chaos.outputs import Outputs
from tests.chaos.site import WORKERS
from tests.chaos.storm import Storm
from tests.chaos.traffic import Traffic


@pytest.mark.chaos
def test_work_goes_on_and_a_worker_starts_while_a_broker_is_away(site, capsys):
    worker = site.workers[WORKERS[0]]
    with capsys.disabled(), Outputs(site) as outputs:
        with Traffic(site.mosquitto, seed=1) as traffic:
            storm = Storm(site, traffic, outputs)
            for number, lose in enumerate([pause_broker, kill_broker]):
                storm.wait_for_outputs(traffic.next_time())
                with lose(storm, number):
                    waits_s = storm.wait_for_outputs(traffic.next_time())
                    restarted = time.monotonic()
                    worker.process.restart().wait_ready(worker.web)
                    waits_s["a restart"] = round(time.monotonic() - restarted, 1)
                    print(f"\nSeconds to recover from {lose.__name__}:", waits_s)
        storm.wait_for_outputs(traffic.trucks[-1].time)
        assert outputs.differences(traffic) == {}
