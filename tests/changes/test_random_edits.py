"""After any edit of a rule, the outputs are those of an installation that always had it so."""

import random
from collections import Counter

import pytest

from models.outputs import WindowRow
from tests.rules.harness import Edge

KEYS = "abcdef"


def any_rule(rng):
    pick = rng.choice
    limit = pick([4, 6, 8])
    steps = [{"step": "a", "when": "temp < 3"}, {"step": "b", "when": f"temp > {limit}"}]
    rule = pick(
        [
            {"when": f"temp > {limit}", "for": pick(["0s", "40s", "3m"])},
            {"when": f"temp > {limit}", "for": "3m", "stale_after": pick(["30s", "1m", False])},
            {"when": f"temp > {limit}", "clear": "temp < 3", "track": {"peak": "max(temp)"}},
            {"when": f"temp - prev.temp > {limit / 2}"},
            {"changed": pick(["open", "temp > 5"])},
            {"silent_for": pick(["1m", "4m"]), "from": pick(["fridge", ["fridge", "door"]])},
            {"silent_for": "2m", "during": "day"},
            {"pattern": steps, "within": "3m"},
            *[{"window": any_window(rng), "compute": any_values(rng), "topic": "rows"}] * 3,
            {
                "window": any_window(rng),
                "compute": any_values(rng) | {"area": "integral(temp)"},
                "stale_after": pick(["30s", "1m"]),
                "topic": "rows",
            },
            {"window": any_window(rng), "compute": any_values(rng), "when": f"mean > {limit}"},
        ]
    )
    return (
        {"from": "fridge"}
        | rule
        | pick([{}, {}, {"where": "n % 3 != 0"}, {"by": "site"}, {"except": "pause"}])
    )


def any_window(rng):
    return rng.choice(
        [
            {"tumbling": rng.choice(["2m", "10m"])},
            {"hopping": "6m", "every": "2m"},
            {"calendar": "hour", "zone": rng.choice(["UTC", "Asia/Kathmandu"])},
            {"session": "45s"},
            {"sliding": "3m"},
            {"last": 4},
        ]
    )


def any_values(rng):
    extra = rng.choice(
        [
            {},
            {"peak": "max(temp)", "ahead": "forecast(temp, 60)"},
            {"warm": "duration(temp > 5)"},
            {"used": "increase(n)", "switches": "changes(open)"},
            {"level": "time_mean(temp)", "seen": "coverage()"},
        ]
    )
    return {"mean": "mean(temp)", "count": "count()"} | extra


def edited(rng, rule):
    """Mostly a small edit, as people make them."""
    for _ in range(rng.choice([1, 200])):
        other = any_rule(rng)
        if other != rule and other.keys() ^ rule.keys() <= {"where", "except"}:
            break
    return other


def traffic(rng, minutes, gaps):
    edge, temps, quiet_until, t = Edge(), dict.fromkeys(KEYS, 5.0), Counter(), 0
    while (t := t + rng.choice([2, 3, 7])) < minutes * 60:
        key = rng.choice(KEYS)
        if rng.random() < 0.02:
            quiet_until[key] = t + rng.choice(gaps)
        if t >= quiet_until[key]:
            temps[key] = min(max(temps[key] + rng.choice([-3, -1, 0, 1, 3]), 0), 12)
            data = {"temp": temps[key], "n": rng.randrange(9), "open": rng.random() < 0.2}
            feed = "door" if rng.random() < 0.1 else "fridge"
            edge.send(t, key, feed=feed, site=f"s{KEYS.index(key) % 2}", **data)
    return edge


def last_revisions(rows):
    return {row.id: (row.key, row.start, row.end, row.values, row.partial) for row in rows}


def still_open(alerts):
    last = {alert.id: alert for alert in alerts}
    return sorted((a.rule, a.key) for a in last.values() if a.state == "firing")


def assert_told_once(site):
    told = Counter((alert.id, alert.state) for alert in site.alerts)
    told += Counter((row.id, row.revision) for row in site.rows)
    assert [each for each, times in told.items() if times > 1] == []
    opened = set()
    for alert in site.alerts:
        if alert.state == "firing":
            assert (alert.rule, alert.key) not in opened
            opened.add((alert.rule, alert.key))
        elif alert.state == "resolved":
            opened.remove((alert.rule, alert.key))


@pytest.mark.parametrize(
    "seed", [*range(40), *(pytest.param(n, marks=pytest.mark.chaos) for n in range(40, 600))]
)
async def test_an_edited_rule_goes_on_as_if_it_had_always_been_so(new_site, seed, request):
    rng = random.Random(seed)
    gaps = [100, 400, 1500]
    if seed % 2:
        gaps = [70]
        request.getfixturevalue("no_spare_history")
    old = any_rule(rng)
    new = edited(rng, old)
    other = {"other": {"from": "fridge", "when": "temp > 7"}}
    if "window" in old and "window" in new and seed % 3 == 0 and seed % 7:
        other["sum"] = {"from": "r", "by": "'all'", "window": {"tumbling": "20m"}}
    print(old, new, other, sep="\n")
    edge = traffic(rng, 100, gaps)
    cut = rng.randrange(len(edge.items) // 2, len(edge.items) * 3 // 4)
    edge.run_to(130 * 60)
    before, after, edge.items = edge.items[:cut], edge.items[cut:], []
    edge.run_to(155 * 60)
    last_beats = edge.items

    always = new_site()
    await always.deploy({"r": new} | other)
    await always.run(before)
    made_before = len(always.outputs)
    await always.run(after)
    await always.run(last_beats)
    expected = [each for each in always.outputs[made_before:] if each.rule == "r"]

    site = new_site()
    await site.deploy({"r": old} | other if seed % 7 else other)
    await site.run(before)
    made_before = len(site.outputs)
    await site.deploy({"r": new} | other)
    while after:
        count = rng.choice([5, 40, 300])
        site.route(after[:count])
        after = after[count:]
        await rng.choice([site.judge, site.judge, site.restart, site.settle])()
    await site.settle()
    await site.run(last_beats)
    made = [each for each in site.outputs[made_before:] if each.rule == "r"]

    assert_told_once(site)
    assert still_open(site.alerts) == still_open(always.alerts)
    assert [a for a in site.alerts if a.rule == "other"] != []
    assert sorted(a.id for a in site.alerts if a.rule == "other") == sorted(
        a.id for a in always.alerts if a.rule == "other"
    )
    rows = last_revisions(each for each in made if isinstance(each, WindowRow))
    right = last_revisions(always.rows)
    sums = last_revisions(row for row in site.outputs[made_before:] if row.rule == "sum")
    assert sums == {id_: right.get(id_) for id_ in sums} and bool(sums) == ("sum" in other)
    assert rows == {id_: right.get(id_) for id_ in rows}
    assert rows.keys() >= {each.id for each in expected if isinstance(each, WindowRow)}

    edit_time = site.history[-1].time

    def begun_since(outputs):
        alerts = (a for a in outputs if hasattr(a, "since") and not a.reason)
        later = (a for a in alerts if a.since > edit_time or a.state == "matched")
        return sorted((a.key, a.time, a.state, a.id, str(a.values)) for a in later)

    assert begun_since(made) == begun_since(expected)
