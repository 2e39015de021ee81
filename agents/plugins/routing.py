"""`table_route` and `topic_route`, for workers that never ask each other for anything."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial, wraps
from typing import Any

from agents.plugins import STAGE
from agents.plugins.committed import committed_rows
from agents.runtime.failures import describe
from agents.runtime.placement import placement
from clients.kafka import OUTAGE
from models.faults import UserError

Page = Callable[..., Awaitable[Any]]


class RequestKey:
    """Finds the key of a request, in the place that the decorator's arguments name."""

    def __init__(
        self,
        app: Any,
        shard_param: str | None = None,
        *,
        query_param: str | None = None,
        match_info: str | None = None,
        exact_key: str | None = None,
    ) -> None:
        self._app = app
        self._query_param = query_param or shard_param
        self._match_info, self._exact_key = match_info, exact_key
        if not (self._query_param or match_info or exact_key):
            raise UserError("say where the key is, with query_param, match_info or exact_key")

    def to_table(self, page: Page) -> Page:
        """The page runs here, and sees every table as it is committed."""

        @wraps(page)
        async def routed(view: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
            if (key := self._key(request)) is None:
                return self._no_key(view)
            try:
                await self._app.committed.refresh()
            except OUTAGE as error:
                return view.error(503, f"the tables cannot be read: {describe(error)}")
            first = placement(self._app.shared.config.kafka.partitions)[key]
            token = committed_rows.set(partial(self._shares, first))
            try:
                return await page(view, request, *args, **kwargs)
            finally:
                committed_rows.reset(token)

        return routed

    def to_topic(self, topic: Any, page: Page) -> Page:
        """Such a page shows a worker's memory, so only the worker that has the key may answer."""

        @wraps(page)
        async def routed(view: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
            if (key := self._key(request)) is None:
                return self._no_key(view)
            if not self._is_ours(topic, key):
                problem = "this worker does not have that key; ask another, or use table_route"
                return view.error(503, problem)
            return await page(view, request, *args, **kwargs)

        return routed

    def _key(self, request: Any) -> str | None:
        found = self._exact_key or request.match_info.get(self._match_info)
        return found or request.query.get(self._query_param or "")

    def _no_key(self, view: Any) -> Any:
        return view.error(400, f"give the key as {self._query_param or self._match_info}")

    def _shares(self, first: int, share: str) -> Sequence[Mapping[bytes, bytes]]:
        shares = self._app.committed.shares(share)
        return [shares.pop(first, {}), *shares.values()]

    def _is_ours(self, topic: Any, key: str) -> bool:
        app, name = self._app, topic.get_topic_name()
        if STAGE not in app.stages or name not in app.shared.destinations:
            return False
        partition = placement(app.shared.destinations[name].partitions)[topic.dump_key(key)]
        return partition % app.shared.config.kafka.partitions in app.stages[STAGE].runners
