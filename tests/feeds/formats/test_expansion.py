"""Small messages that ask for vast work, in a process that is held to little memory and time."""

import json
import subprocess
import sys

MEMORY_CAP, CPU_SECONDS_CAP = 400 * 2**20, 30
ROUTE_UNDER_CAPS = f"""
import json, resource, sys
from feeds.messages import Messages
from tests.support.routing import Routing, message

resource.setrlimit(resource.RLIMIT_DATA, ({MEMORY_CAP},) * 2)
resource.setrlimit(resource.RLIMIT_CPU, ({CPU_SECONDS_CAP},) * 2)
for line in sys.stdin:
    feed, body = json.loads(line)
    routing = Routing(json.dumps({{"feeds": {{"f": {{"from": "line", **feed}}}}}}))
    kept, size, reason = 0, 0, ""
    for part in routing.router.route(Messages.of([message(body)]), routing.seen):
        kept += sum(map(len, part.pack.blocks))
        size += sum(len(letter.payload) for letter in part.dead)
        reason = part.dead[-1].reason if part.dead else reason
    print(json.dumps([kept, size, reason]), flush=True)
"""
MANY = 30_000
ROWS = {"rows": [{}] * MANY}
TOO_MUCH = "repeat over 128 MiB"


def feed(source="x", reduce=None, key=None, **options):
    field = {"type": "int" if reduce else "str", "from": source, "reduce": reduce}
    return {"format": {"json": options or {"records": "rows"}}, "fields": {"f": field}, "key": key}


CASES = [
    (feed(), {"x": "a" * 10**6} | ROWS, TOO_MUCH),
    (feed("x[*]", "count"), {"x": [1] * 10**5} | ROWS, TOO_MUCH),
    (feed("x.lacking"), {"x": dict.fromkeys(map(str, range(10**5)))} | ROWS, TOO_MUCH),
    (feed(records="{name}"), {"n" * 10**6: ROWS["rows"]}, TOO_MUCH),
    (feed(records="rows", zip="x"), {"x": [1] * MANY} | ROWS, "more readings than it has bytes"),
    (feed(key="f"), {"unread": "a" * 10**6, "rows": [{}] * 3000}, "no key"),
    (feed(records="{a}-{b}-{c}x"), {"-" * 10**6: {}}, "has nothing at"),
    (feed(), {"rows": json.loads("[" * 500 + "]" * 500)}, "over 16 deep"),
    (feed(), dict.fromkeys(map(str, range(10**5))) | ROWS, ""),
]


def test_each_is_read_or_refused_with_its_cause_within_the_limits():
    sent = "".join(json.dumps(case[:2]) + "\n" for case in CASES)
    done = subprocess.run(
        [sys.executable, "-c", ROUTE_UNDER_CAPS], input=sent, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    results = map(json.loads, done.stdout.splitlines())
    for (*_, cause), (kept, letters_size, reason) in zip(CASES, results, strict=True):
        assert cause in reason if cause else (kept, reason) == (MANY, "")
        assert letters_size < 2 * 2**20
