"""A message's rows with their times, by which the files of one device are put in one order."""

from collections.abc import Iterator

from msgspec.structs import replace

from feeds.delivery.entrance import capturer
from feeds.fields.absence import mark_of
from feeds.fields.stamps import stamp_reader
from feeds.formats import BadRow, Row, Undecodable
from feeds.plans.matching import matcher
from feeds.plans.plan import FeedPlan
from models.config.formats import StampStyle
from models.readings import Meta, Reading


def timed_rows(
    plan: FeedPlan, source_type: str, payload: bytes, meta: Meta
) -> Iterator[tuple[int, Row | BadRow]]:
    """The rows have what `match` captures. One with no stamp has the time of the row before."""
    assert plan.decoder
    texts = matcher(plan.config.match or (), source_type)(meta.topic)
    captured, flags = capturer(plan)(texts or {})
    captured |= {mark_of(name): False for name in captured if plan.marks_absence}
    read_stamp, time = stamp_reader(plan.decoder.time or StampStyle()), 0
    try:
        rows = plan.decoder.decode(payload, meta)
    except Undecodable as error:
        rows = iter([BadRow(error.reason, payload)])
    for row in rows:
        if isinstance(row, BadRow):
            yield time, row
            continue
        data, stamp = row.data | captured, row.stamp
        if plan.stamp:
            stamp = plan.stamp.function(Reading(plan.name, "", time, data, row.meta))
        time = read_stamp(stamp) or time
        yield time, replace(row, data=data, flags=row.flags + flags)
