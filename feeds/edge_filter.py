"""Decides in the edge which messages are worth the uplink. In doubt, a message is sent."""

from feeds.code import FeedCode
from feeds.entrance import Entrance
from feeds.feedset import FeedSet
from feeds.formats import BadRow, Undecodable
from feeds.pipeline import Mode, capturer, topic_matcher
from feeds.plan import FeedPlan
from feeds.references import References
from models.exports import ORIGIN_ATTRIBUTE
from models.readings import Meta


class EdgeFilter:
    """Decodes a message in the edge, and tests it against the feeds' `edge_filter`."""

    def __init__(self, feedset: FeedSet, references: References) -> None:
        self._references = references
        filtering = [plan for plan in feedset.plans.values() if plan.edge_filter]
        self.sources = {source for plan in filtering for source in plan.sources}
        self._lookups = {
            source: {
                step.lookup
                for plan in filtering
                for step in plan.for_the_edge()[0]
                if step.lookup and source in plan.sources
            }
            for source in self.sources
        }
        self.lookups: set[str] = set().union(*self._lookups.values())
        self._entrances = {
            source: [
                _entrance(feedset.plans[feed], source, feedset, references)
                for feed in feedset.by_source[source]
            ]
            for source in self.sources
        }

    def wanted(self, source: str, payload: bytes, meta: Meta) -> bool:
        """False only if a feed could read all of it, and no feed wants any of it."""
        if source not in self.sources or self._lookups[source] - self._references.lookups.keys():
            return True
        if meta.attributes and ORIGIN_ATTRIBUTE in meta.attributes:
            return True  # It is from an export, and so has passed an edge before.
        understood = False
        for _, match, decoder, capture, wants, _ in self._entrances[source]:
            texts = match(meta.topic) if match else {}
            if texts is None:
                continue
            if (schemas := decoder.format.writer_schemas) and not schemas.is_certain_of(payload):
                return True  # Only a worker knows which schema its id names.
            try:
                for row in decoder.decode(payload, meta):
                    if isinstance(row, BadRow):
                        return True
                    capture(row.data, texts)
                    if wants(row.data, row.meta, (), row.stamp):
                        return True
            except Undecodable:
                continue
            except Exception:
                return True  # The worker will make a dead letter of it.
            understood = True
        return not understood


def _entrance(plan: FeedPlan, source: str, feedset: FeedSet, references: References) -> Entrance:
    code = FeedCode(plan, feedset, references)
    if plan.edge_filter:
        steps, computed = plan.for_the_edge()
        code.find_time()
        for step in steps:
            code.enrich(step)
        code.compute(computed)
    code.add(f"return {plan.edge_filter.source if plan.edge_filter else True}")
    match = topic_matcher(plan, Mode((), (), source_type=feedset.config.sources[source].type))
    assert plan.decoder
    wants = code.function("d, m, flags, stamp")
    return Entrance(plan.name, match, plan.decoder, capturer(plan), wants)
