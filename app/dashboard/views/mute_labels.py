"""Refuses a mute by a label that no alert can have, since it would mute nothing."""

from collections.abc import Collection, Mapping

from app.dashboard.store.errors import BadRequest
from app.dashboard.store.follower import ViewStore
from app.dashboard.store.tables import RouteTable
from app.dashboard.views.alert_filters import AlertFilter
from app.dashboard.views.alerts import AlertsView
from models.actions import Mute, NarrowMute
from models.faults import suggest
from models.problems import BUILT_IN_LABELS, BUILT_IN_RULES
from models.status import ROUTE_STATUS, EdgeStatus


class _HeardEdges(RouteTable):
    """The same ledgers. A mute may be planned before any worker has made their topic."""

    may_lack_topics = on_demand = True


class MuteLabels:
    """Knows the labels' names: from the config, and failing that from edges and open alerts."""

    def __init__(
        self,
        store: ViewStore,
        alerts: AlertsView,
        of_rules: Mapping[str, Collection[str]],
        tags: Collection[str],
    ) -> None:
        """`of_rules` has each rule's labels, and `tags` those of the config's own edge."""
        self._alerts, self._edges = alerts, store.follow(_HeardEdges)
        self._by_rule = {**of_rules, **dict.fromkeys(BUILT_IN_RULES, (*BUILT_IN_LABELS, *tags))}

    async def check(self, mute: Mute, now: int) -> None:
        """Raises BadRequest."""
        if not isinstance(mute, NarrowMute):
            return
        rules = self._by_rule if mute.rule is None else [mute.rule]
        known = {name for rule in rules for name in self._by_rule[rule]}
        if mute.labels.keys() - known and mute.rule in (None, *BUILT_IN_RULES):
            known |= await self._heard_tags()
        if mute.labels.keys() - known:
            # An incident keeps the labels with which it fired, whatever has been edited since.
            open_ = await self._alerts.matching(AlertFilter(state="firing", rule=mute.rule), now)
            known |= {name for alert in open_ for name in alert.labels}
        if unknown := sorted(mute.labels.keys() - known):
            whose = "no alert" if mute.rule is None else f"no alert of {mute.rule!r}"
            problem = f"{whose} has a label {unknown[0]!r}, so that would mute nothing"
            remedy = suggest(unknown[0], known) if known else "that rule has no `labels`"
            raise BadRequest(f"{problem}; {remedy}")

    async def _heard_tags(self) -> set[str]:
        stored = (await self._edges.read(exact=True)).items().values()
        edges = (it for it in map(ROUTE_STATUS.decode, stored) if isinstance(it, EdgeStatus))
        return {name for edge in edges for name in edge.tags}
