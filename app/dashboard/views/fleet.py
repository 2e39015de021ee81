"""Every view of one project, over one store."""

from functools import cached_property

from app.analysis.explain.indexed import Index
from app.analysis.explain.serving import Explainer
from app.changes.deployments import read_deployments
from app.dashboard.charts.view import ChartsView
from app.dashboard.overview.pipeline import PipelineGraph, describe
from app.dashboard.store.database import ViewDatabase
from app.dashboard.store.follower import ViewStore
from app.dashboard.views.alerts import AlertsView
from app.dashboard.views.dead import DeadView
from app.dashboard.views.devices import DevicesView
from app.dashboard.views.history import History
from app.dashboard.views.kinship import rules_about
from app.dashboard.views.mute_labels import MuteLabels
from app.dashboard.views.reports import StatusView
from app.dashboard.views.tables import TablesView
from app.dashboard.views.windows import WindowsView
from app.project import Project
from models.history import Deployment


class Fleet:
    """All the views of one project. A table is read from when it is first asked for."""

    def __init__(self, project: Project, db: ViewDatabase | None = None) -> None:
        self.project, self.config = project, project.config
        self.store = store = ViewStore(
            project.config, project.rules.identities, db or ViewDatabase()
        )
        self.health = StatusView(store)
        self.alerts = AlertsView(store, self._rules_about)
        labels = {name: rule.labels for name, rule in self.config.rules.items()}
        self.mute_labels = MuteLabels(store, self.alerts, labels, self.config.edge.tags)
        self.history = History(store)
        self.devices = DevicesView(store, project, self.alerts, self.history)
        self.windows = WindowsView(store, project.rules, self.history)
        self.charts = ChartsView(project, self.history)
        self.explainer = Explainer(project, Index(self.history, self.alerts))
        self.dead = DeadView(store)
        self.tables = TablesView(project.extensions.app)

    @cached_property
    def pipeline(self) -> PipelineGraph:
        return describe(self.project)

    async def deployments(self) -> list[Deployment]:
        return await read_deployments(self.config)

    async def close(self) -> None:
        await self.tables.close()
        await self.history.close()
        await self.store.close()

    def _rules_about(self, feed: str, by_device: bool) -> list[str]:
        self.devices.shape(feed)
        return rules_about(self.project, feed, by_device)
