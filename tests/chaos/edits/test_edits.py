"""Every edit is taken up with exact results, or refused. CHAOS_SEED picks other edits."""

import random
from functools import partial

import pytest

from tests.chaos.edits.editing import Operator
from tests.chaos.edits.kinds import CHANGES
from tests.chaos.edits.oracle import (
    STEP_MS,
    Change,
    Edition,
    Sample,
    Threshold,
    Tumbling,
    difference,
)
from tests.chaos.edits.outputs import Outputs
from tests.chaos.edits.plant import Fridges, Plant
from tests.chaos.storm import SEEDS
from tests.support import wait_for

FULL_LENGTH = [pytest.mark.chaos, pytest.mark.timeout(3600)]


def short_run(operator, rng):
    """Every kind of change once, in two edits."""
    changes = rng.sample(CHANGES, len(CHANGES))
    edits = [partial(operator.edit, *changes[half::2]) for half in range(2)]
    return [*edits, operator.edit_unclearly, operator.repartition, operator.replace]


def long_run(operator, rng):
    changes, steps = rng.sample(CHANGES * 3, len(CHANGES) * 3), []
    while changes:
        count = rng.randint(1, 3)
        steps.append(partial(operator.edit, *changes[:count]))
        del changes[:count]
    steps += [operator.edit_unclearly, operator.repartition] * 2 + [operator.replace] * 6
    return rng.sample(steps, len(steps))


@pytest.mark.parametrize(
    ("steps_of", "seed"),
    [
        pytest.param(short_run, SEEDS[0], id="short"),
        *(pytest.param(long_run, seed, id=f"full-{seed}", marks=FULL_LENGTH) for seed in SEEDS),
    ],
)
def test_random_edits_among_kills_give_exact_outputs(
    steps_of, seed, processes, kafka, name, mosquitto, postgres, receiver, follow
):
    plant, rng = Plant(processes, kafka, name, mosquitto, postgres, receiver), random.Random(seed)
    plant.start()
    outputs = Outputs(plant, follow)
    with Fridges(mosquitto, seed) as fridges:
        operator = Operator(plant, fridges, outputs, rng)
        for step in steps_of(operator, rng):
            step()
    plant.settle(fridges)

    def are_exact():
        assert not (wrong := outputs.differences(fridges.sent)), "\n".join(map(str, wrong.items()))
        return True

    wait_for(are_exact, f"exact outputs with seed {seed}")
    assert [process.stop() for process in (*plant.workers, plant.edge)] == [0, 0, 0]
    are_exact()
    assert "Traceback" not in "".join(it.log.read_text() for it in processes.started)
    print(f"Seed {seed}: {len(fridges.sent):,} samples, {operator.kills} kills")


def test_the_oracle_allows_only_the_point_of_an_edit_to_vary():
    samples = [Sample("a", "s", n * STEP_MS, t) for n, t in enumerate([9, 9, 9, 11, 4], start=1)]
    editions = [Edition(Threshold(8)), Edition(Threshold(10), 2, 4)]
    fired, over = Change("firing", STEP_MS), Change("resolved", 5 * STEP_MS)
    again = [fired, Change("resolved", "rule edited"), Change("firing", 4 * STEP_MS), over]
    for alerts in ([fired, over], again):
        assert difference(editions, samples, "a", alerts) is None
    for alerts in ([fired], again[:2], again[2:], [fired, fired, over], [*again, over]):
        assert difference(editions, samples, "a", alerts)

    long, short = Tumbling(4 * STEP_MS), Tumbling(2 * STEP_MS)
    editions, rows = [Edition(long), Edition(short, 3, 3)], list(short.rows(samples))
    assert difference(editions, samples, "a", rows[:2]) is None
    assert difference(editions, samples, "a", rows[1:2])
