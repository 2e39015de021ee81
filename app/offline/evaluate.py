"""Files through the feeds and rules, as `eval` runs them."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from app.files import file_messages
from app.offline.run import (
    BATCH_SIZE,
    Input,
    by_stamp,
    enriching_lookups,
    entrance_of,
    feeds_run,
    flatten,
    judge,
    merged,
)
from app.project import Project
from clients.lookups import load_lookup
from clients.web_answers import WebAnswers
from feeds.references import References
from feeds.router import Routed, Router
from feeds.unique import Seen
from models.outputs import Output
from models.readings import Reading
from models.times import now_ms


def evaluate(
    project: Project,
    files: Sequence[tuple[str, str]],
    *,
    now: int | None = None,
    until: int | None = None,
    with_readings: bool = False,
    received: int | None = None,
    on_routed: Callable[[int], None] = lambda readings: None,
) -> Iterator[Output | Reading]:
    """`files` are pairs of feed and file. Clocks are checked only if `now` is given.

    Without that, unstamped readings get `received`, which is by default the wall clock.
    """
    config, feeds = project.config, project.feeds
    references, seen = References(feeds), Seen()
    router = Router(feeds, references, check_clocks=now is not None)
    answers = WebAnswers(feeds, references)
    receipt = (received or now_ms()) if now is None else now

    def route(feed: str, file: str) -> Iterator[Routed]:
        plan = entrance_of(feeds, feed)
        messages = file_messages(file, plan.config, plan.sources[0], receipt)
        while batch := list(islice(messages, BATCH_SIZE)):
            # The wall clock is no receipt, and would give each alert a delay.
            for _, meta in batch:
                meta.receipt_known = now is not None or meta.received != receipt
            if references.answers:
                runner.run(answers.prepare(router, plan.sources[0], batch, feed))
            for routed in router.route_as(feed, batch, seen):
                on_routed(len(routed.readings))
                yield routed

    with asyncio.Runner() as runner:
        running = feeds_run(feeds, (feed for feed, _ in files))
        # A rule whose feed is given no file expects nothing of it.
        fed = running | config.rules.keys()
        expected = {r.expect for r in config.rules.values() if r.expect and fed & set(r.from_)}
        for name in sorted(expected | enriching_lookups(feeds, running)):
            references.set_lookup(name, runner.run(load_lookup(name, config.lookups[name])))
        inputs = [Input(feed, flatten(route(feed, file))) for feed, file in files]
        yield from judge(
            project,
            merged(feeds, inputs, by_stamp),
            {name: references.lookups[name] for name in expected},
            until=until,
            with_readings=with_readings,
        )
