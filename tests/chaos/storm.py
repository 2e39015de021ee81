"""Plans rounds of overlapping faults from a seed, strikes them, and times each recovery."""

import os
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from statistics import median

from tests.chaos.faults import Kind
from tests.chaos.outputs import Outputs
from tests.chaos.site import Site
from tests.chaos.traffic import Traffic
from tests.support import wait_for

SEEDS = [int(seed) for seed in os.environ.get("CHAOS_SEED", "1,2,3").split(",")]
_AT_ONCE = 8
_SPREAD_S = 3


@dataclass(frozen=True)
class Fault:
    kind: Kind
    target: object
    after_s: float
    lasts_s: float

    @property
    def needs(self):
        return {self.target, *(need.format(self.target) for need in self.kind.also_needs)}

    def __str__(self):
        return f"{self.kind.name} ({self.target}, at {self.after_s:.1f} s for {self.lasts_s:.1f} s)"


def plan(seed, kinds):
    rng, rounds = random.Random(seed), []
    for kind in rng.sample(kinds, len(kinds)):
        timing = rng.uniform(0, _SPREAD_S), rng.uniform(*kind.lasts_s)
        choices = [Fault(kind, it, *timing) for it in rng.sample(kind.targets, len(kind.targets))]
        faults, fault = next(
            (faults, fault)
            for faults in [*rounds, []]
            for fault in choices
            if len(faults) < _AT_ONCE and not any(fault.needs & other.needs for other in faults)
        )
        if not faults:
            rounds.append(faults)
        faults.append(fault)
    return rounds


@dataclass
class Storm:
    site: Site
    traffic: Traffic
    outputs: Outputs
    struck: list[Fault] = field(default_factory=list)
    recoveries_s: list[float] = field(default_factory=list)
    round_began: float = 0

    def run(self, rounds):
        try:
            self._run(rounds)
        except AssertionError as failure:
            failure.add_note(self.site.processes.run("status", config=self.site.config).stdout)
            raise

    def _run(self, rounds):
        self.wait_for_outputs(self.traffic.next_time())
        for number, faults in enumerate(rounds, 1):
            print(f"\n{time.strftime('%T')} Round {number} of {len(rounds)}", *faults, sep="\n  ")
            self.round_began = time.time()
            with ThreadPoolExecutor(len(faults)) as threads:
                list(threads.map(self._strike, faults))
            waits_s = self.wait_for_outputs(self.traffic.next_time())
            self.recoveries_s.append(max(waits_s.values()))
            print(time.strftime("%T"), "Seconds from the last mend to each output:", waits_s)

    def wait_for_outputs(self, stamp):
        began, waits_s = time.monotonic(), {}
        for stage, has_reached in self.outputs.checks_for(stamp).items():
            wait_for(has_reached, f"the {stage} stage to catch up")
            waits_s[stage] = round(time.monotonic() - began, 1)
        return waits_s

    def report(self):
        counts = Counter(fault.kind.name for fault in self.struck)
        return [
            *(f"{count:4} x {name}" for name, count in sorted(counts.items())),
            f"{len(self.struck)} faults in {len(self.recoveries_s)} rounds, "
            f"among {self.traffic.messages.total():,} messages",
            f"Every output had caught up {median(self.recoveries_s):.1f} s after a round "
            f"(the median), and {max(self.recoveries_s):.1f} s at worst",
        ]

    def _strike(self, fault):
        time.sleep(fault.after_s)
        wait_for(lambda: self.traffic.begun > self.outputs.feed.total(), "work in flight")
        with fault.kind.strike(self, fault.target):
            self.struck.append(fault)
            time.sleep(fault.lasts_s)
