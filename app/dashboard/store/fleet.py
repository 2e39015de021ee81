"""Every view of one project, over one set of mirrors."""

import asyncio
from functools import cached_property
from typing import Any

from app.analysis.explain.serving import Explainer
from app.dashboard.charts.plots import RuleChart, Sample
from app.dashboard.pipeline import Pipeline, describe
from app.dashboard.store.alerts import AlertsView
from app.dashboard.store.devices import Devices, show_reading
from app.dashboard.store.history import HistoryPages, TimeRange, readings_of
from app.dashboard.store.mirror import Mirror
from app.dashboard.store.paging import NotFound, Page, Shown
from app.dashboard.store.status import StatusView
from app.dashboard.store.windows import WindowsView
from app.project import Project
from models.faults import suggest
from models.topics import Topics


class Fleet:
    """All the views of one project. It costs nothing until a view is asked for."""

    def __init__(self, project: Project) -> None:
        self.config = project.config
        self._project = project
        self.explainer = Explainer(project)
        self._history = HistoryPages(project.config)
        self._open_views()

    def _open_views(self) -> None:
        config, project = self.config, self._project
        self._identities = identities = project.rules.identities
        self.alerts = AlertsView(config, identities)
        self.windows = WindowsView(config, project.rules)
        self.devices = Devices(config, project.feeds.shapes, identities)
        self.health = StatusView(config, identities)

    async def follow_identities(self) -> None:
        """A worker serves its pages before it has learnt what was renamed."""
        if self._identities != self._project.rules.identities:
            outdated = self.mirrors
            self._open_views()
            await asyncio.gather(*(mirror.close() for mirror in outdated))

    @property
    def mirrors(self) -> list[Mirror[Any]]:
        views = (self.alerts, self.windows, self.devices, self.health)
        return [mirror for view in views for mirror in view.mirrors]

    def keep_warm(self) -> None:
        """Somebody has the dashboard open, and may turn to any of its pages."""
        for view in (self.alerts, self.windows, self.devices):
            for mirror in view.mirrors:
                mirror.keep_warm()

    @cached_property
    def pipeline(self) -> Pipeline:
        return describe(self._project, self._charts)

    async def readings(self, feed: str, key: str, span: TimeRange, now: int) -> Page[Shown]:
        self.devices.shape(feed)
        topic, pick = Topics(self.config).readings, readings_of([feed], key, None, self._identities)
        return await self._history.page(topic, key, span, now, lambda p: map(show_reading, pick(p)))

    async def samples(self, rule: str, key: str, span: TimeRange, now: int) -> Page[Sample]:
        if rule not in self._charts:
            raise NotFound(f"there is no rule {rule!r}; {suggest(rule, self._charts)}")
        topic, placed_by, pick = self._charts[rule].source(key)
        return await self._history.page(topic, placed_by, span, now, pick)

    async def close(self) -> None:
        await asyncio.gather(self._history.close(), *(mirror.close() for mirror in self.mirrors))

    @cached_property
    def _charts(self) -> dict[str, RuleChart]:
        return {name: RuleChart(self._project, name) for name in self.config.rules}
