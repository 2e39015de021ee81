"""The pattern conformance cases, and the language's definition as a brute-force search."""

import json
from pathlib import Path

CASES_FILE = Path(__file__).parents[1] / "rules/patterns/cases.jsonl"
EVENT_FIELDS = {"n": "int", "id": "str", "t": "int", "kind": "str", "v": "int"}


def conformance_cases():
    return [json.loads(line) for line in CASES_FILE.read_text().splitlines()]


def multiset(matches):
    return sorted(json.dumps(match, sort_keys=True) for match in matches)


def _as_python(condition, event, earlier):
    steps = {name: type("Event", (), taken) for name, taken in earlier.items()}
    return eval(condition, {**event, **steps})


def brute_force(steps, within, after_match, events, judge=_as_python):
    """One key's matches, each as (completion time, {step: [n, ...]})."""
    names = [step["step"] for step in steps if "step" in step]
    absence = "not" in steps[-1]

    def rank(taken):
        by_step = [[*taken.get(name, []), len(events)] for name in names]
        return _first(taken), 0 if absence else _last(taken), by_step

    chosen = []
    for taken in sorted(_candidates(steps, within, events, judge, {}, []), key=rank):
        if chosen and after_match == "skip_to_next" and _first(taken) == _first(chosen[-1]):
            continue
        if chosen and after_match == "skip_past_last" and _first(taken) <= _last(chosen[-1]):
            continue
        chosen.append(taken)
    return [
        (events[_first(taken)]["t"] + within if absence else events[_last(taken)]["t"], taken)
        for taken in chosen
    ]


def _first(taken):
    return min(numbers[0] for numbers in taken.values())


def _last(taken):
    return max(numbers[-1] for numbers in taken.values())


def _candidates(steps, within, events, judge, taken, negatives):
    def holds(condition, n):
        earlier = {name: events[numbers[-1]] for name, numbers in taken.items()}
        return judge(condition, events[n], earlier)

    def in_window(n, first):
        return events[n]["t"] < events[_first(taken) if taken else first]["t"] + within

    def clear_before(end):
        for negative in negatives:
            gap = range(_last(taken) + 1, end)
            if negative.get("follows") == "next":
                gap = range(_last(taken) + 1, min(_last(taken) + 2, len(events)))
            if any(holds(negative["not"], n) for n in gap if in_window(n, None)):
                return False
        return True

    if not steps:
        if clear_before(len(events)):
            yield taken
        return
    step, *rest = steps
    if "not" in step:
        yield from _candidates(rest, within, events, judge, taken, [*negatives, step])
        return
    if step.get("optional"):
        yield from _candidates(rest, within, events, judge, taken, negatives)
    after = _last(taken) + 1 if taken else 0
    fitting = [n for n in range(after, len(events)) if holds(step["when"], n)]
    firsts = {"any": fitting, "later": fitting[:1], "next": [n for n in fitting if n == after]}
    times = step.get("times", 1)
    least, most = (times, times) if isinstance(times, int) else times
    for first in firsts[step.get("follows", "later") if taken else "any"]:
        run = [n for n in fitting if n >= first][:most]
        for count in range(least, len(run) + 1):
            stretch = range(first, run[count - 1] + 1)
            if (
                clear_before(first)
                and in_window(stretch[-1], first)
                and not (step.get("consecutive") and len(stretch) > count)
                and not any(holds(step.get("until", "False"), n) for n in stretch)
            ):
                yield from _candidates(
                    rest, within, events, judge, taken | {step["step"]: run[:count]}, []
                )
