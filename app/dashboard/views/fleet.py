"""Every view of one project, over one store."""

from functools import cached_property

from app.analysis.explain.serving import Explainer
from app.changes.deployments import read_deployments
from app.dashboard.charts.plots import RuleChart, Sample
from app.dashboard.pipeline import Pipeline, describe
from app.dashboard.store.database import Database
from app.dashboard.store.errors import NotFound
from app.dashboard.store.follower import Store
from app.dashboard.store.index import Period
from app.dashboard.views.alerts import AlertsView
from app.dashboard.views.dead import DeadView
from app.dashboard.views.devices import Devices
from app.dashboard.views.history import History
from app.dashboard.views.kinship import rules_about
from app.dashboard.views.reports import StatusView
from app.dashboard.views.windows import WindowsView
from app.project import Project
from models.faults import suggest
from models.history import Deployment


class Fleet:
    """All the views of one project. A table is read from when it is first asked for."""

    def __init__(self, project: Project, db: Database | None = None) -> None:
        self.project, self.config = project, project.config
        self.store = store = Store(project.config, project.rules.identities, db or Database())
        self.explainer = Explainer(project)
        self.health = StatusView(store)
        self.alerts = AlertsView(store, self._rules_about)
        self.history = History(store)
        self.devices = Devices(store, project, self.alerts, self.history)
        self.windows = WindowsView(store, project.rules, self.history)
        self.dead = DeadView(store)

    @cached_property
    def pipeline(self) -> Pipeline:
        return describe(self.project, self._charts)

    async def deployments(self) -> list[Deployment]:
        return await read_deployments(self.config)

    async def samples(self, rule: str, key: str, period: Period) -> list[Sample]:
        if rule not in self._charts:
            raise NotFound(f"there is no rule {rule!r}; {suggest(rule, self._charts)}")
        return await self._charts[rule].samples(self.history, self.windows, key, period)

    async def close(self) -> None:
        await self.history.close()
        await self.store.close()

    def _rules_about(self, feed: str, by_device: bool) -> list[str]:
        self.devices.shape(feed)
        return rules_about(self.project, feed, by_device)

    @cached_property
    def _charts(self) -> dict[str, RuleChart]:
        return {name: RuleChart(self.project, name) for name in self.config.rules}
