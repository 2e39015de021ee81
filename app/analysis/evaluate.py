"""Files through the feeds and rules, as `eval` runs them."""

import pickle
import sqlite3
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import closing

from app.analysis.decoding import FileRouter, enriching_lookups
from app.analysis.files import InputFile
from app.analysis.run import FeedInput, by_stamp, feeds_run, flatten, judge, merged
from app.analysis.scouting import scouts
from app.project import Project
from feeds.enrich.lookups import LookupTable
from feeds.feedset import FeedSet
from feeds.router import Routed
from models.outputs import Alert, Dead, Late, Output, WindowRow
from models.packs import Pack
from models.readings import Meta, Reading


def evaluate(
    project: Project,
    files: Sequence[tuple[str, InputFile]],
    *,
    now: int | None = None,
    until: int | None = None,
    with_readings: bool = False,
    received: int | None = None,
    rows_of: Container[str] | None = None,
    on_routed: Callable[[Pack], None] = lambda readings: None,
    on_retained: Callable[[Meta], None] = lambda meta: None,
) -> Iterator[Output | Reading]:
    """`files` are pairs of feed and file. The options of a FileRouter are as there."""
    feeds = project.feeds
    running = feeds_run(feeds, (feed for feed, _ in files))
    with FileRouter(feeds, now=now, received=received, on_retained=on_retained) as router:
        router.load_lookups(enriching_lookups(feeds, running))
        scout_files(project, router, files, until)
        router.begin()
        yield from judge(
            project,
            _merged(feeds, router, files, on_routed),
            _expected(project, router, running),
            until=until,
            with_readings=with_readings,
            rows_of=rows_of,
        )


def scout_files(
    project: Project,
    router: FileRouter,
    files: Sequence[tuple[str, InputFile]],
    until: int | None = None,
) -> None:
    """Give the router the rows that its `latest` steps need. Call its `begin` afterwards."""
    feeds = project.feeds
    running = feeds_run(feeds, (feed for feed, _ in files))
    for scout in scouts(project, router.references, running):
        router.load_lookups(enriching_lookups(feeds, scout.feeds & running))
        router.begin(scout.feeds, is_scouting=True)
        needed = [(feed, file) for feed, file in files if scout.feeds & feeds_run(feeds, [feed])]
        readings = _merged(feeds, router, needed, lambda readings: None)
        expected = _expected(scout.project, router, running)
        scout.keep(judge(scout.project, readings, expected, until=until, rows_of=scout.rules))


def _expected(project: Project, router: FileRouter, running: set[str]) -> dict[str, LookupTable]:
    """A rule whose feed is given no file expects nothing of it."""
    rules = project.config.rules
    fed = running | rules.keys()
    names = {rule.expect for rule in rules.values() if rule.expect and fed & set(rule.from_)}
    lookups = router.load_lookups(names)
    return {name: lookups[name] for name in names}


def _merged(
    feeds: FeedSet,
    router: FileRouter,
    files: Sequence[tuple[str, InputFile]],
    on_routed: Callable[[Pack], None],
) -> Iterator[Pack | Dead]:
    joined = [(feed, file) for feed, file in files if feeds.remembers_keys(feed)]

    def route(feed: str, file: InputFile) -> Iterator[Routed]:
        """Of the files whose order matters, the first to be read gives the readings of all."""
        if feeds.remembers_keys(feed):
            parts, joined[:] = router.route_together(joined.copy()), []
        else:
            parts = router.route(feed, file)
        for routed in parts:
            on_routed(routed.pack.of_feeds())
            yield routed

    inputs = [FeedInput(feed, flatten(route(feed, file))) for feed, file in files]
    return merged(feeds, inputs, by_stamp)


def in_time_order(outputs: Iterable[Output | Reading]) -> Iterator[Output | Reading]:
    """Each key has its own clock, so the last output may be the earliest. They wait on disk."""
    with closing(sqlite3.connect("")) as waiting:  # A file that SQLite deletes, however we end.
        waiting.executescript("PRAGMA temp_store = FILE; CREATE TABLE outputs (time, output)")
        for output in outputs:
            if isinstance(output, Dead):
                yield output
            else:
                row = _time(output), pickle.dumps(output)
                waiting.execute("INSERT INTO outputs VALUES (?, ?)", row)
        for (stored,) in waiting.execute("SELECT output FROM outputs ORDER BY time, rowid"):
            yield pickle.loads(stored)


def _time(output: Alert | WindowRow | Late | Reading) -> int:
    """What its key's clock showed."""
    if isinstance(output, Late):
        return output.time + output.behind_ms
    return output.end if isinstance(output, WindowRow) else output.time
