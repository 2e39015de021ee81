"""The Faust app that plugins see: ours, with a typed topic for each feed and rule."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

from agents.plugins.app import PluginApp
from agents.plugins.channels import Items, UnpackingTopic
from agents.plugins.events import sender_of
from agents.runtime.stage import Shared
from app.compiling import compile_config
from models.config.loader import LoadedConfig
from models.extensions import Extensions
from models.faults import UserError, suggest
from models.outputs import Alert, WindowRow, from_json, to_json
from models.packs import Pack
from models.readings import READING, Beat, Reading
from models.records import RecordType, output_data, output_shape
from models.shapes import Shape
from models.stored_packs import PACK


class HeadwaterApp(PluginApp):
    """The worker's Faust app, which offers plugins the feeds, alerts and rows as topics."""

    def __init__(self, loaded: LoadedConfig, extensions: Extensions) -> None:
        super().__init__(loaded.config, loaded.fingerprint)
        self._extensions = extensions
        self._record_types: dict[str, RecordType] = {}

    def feed(self, name: str) -> UnpackingTopic:
        """A feed's readings, as Records, keyed by device."""
        self._require("feed", name, [*self.shared.config.feeds, "system"])
        readings = _Readings(self.shared, name, lambda: self._record_type(name))
        return self._unpacking(self.own_topics.readings.name, readings)

    def record(self, feed: str) -> Any:
        """The class of a feed's Records."""
        self._require("feed", feed, [*self.shared.config.feeds, "system"])
        return self._record_type(feed).record

    def alerts(self, rule: str | None = None) -> UnpackingTopic:
        """Every alert, or one rule's."""
        return self._outputs(self.own_topics.alerts.name, Alert, rule)

    def windows(self, rule: str | None = None) -> UnpackingTopic:
        """Every window row, or one rule's."""
        return self._outputs(self.own_topics.windows.name, WindowRow, rule)

    def _outputs(
        self, topic: str, kind: type[Alert | WindowRow], rule: str | None
    ) -> UnpackingTopic:
        if rule is not None:
            self._require("rule", rule, self.shared.config.rules)
        return self._unpacking(topic, _Outputs(self.shared, kind, rule))

    def _unpacking(self, topic: str, items: Items) -> UnpackingTopic:
        channel = UnpackingTopic(self, topics=[topic])
        channel.items = items
        return channel

    def _record_type(self, feed: str) -> RecordType:
        if feed not in self._record_types:
            self._record_types[feed] = RecordType(feed, self._shapes[feed])
        return self._record_types[feed]

    @cached_property
    def _shapes(self) -> Mapping[str, Shape]:
        """Not before they are needed, since a plugin may yet add a function that a feed uses."""
        return compile_config(self.shared.config, self._extensions).feeds.shapes

    def _require(self, kind: str, name: str, known: Iterable[str]) -> None:
        if name not in known:
            raise UserError(f"there is no {kind} {name!r}; {suggest(name, known)}")


class _Readings:
    """One feed's readings in NAME.readings."""

    encode = staticmethod(READING.encode)
    decode = staticmethod(READING.decode)

    def __init__(self, shared: Shared, feed: str, record_type: Callable[[], RecordType]) -> None:
        self._shared, self._feed, self._record_type = shared, feed, record_type

    def unpack(self, stored: bytes) -> Iterator[tuple[str, int, str, Reading] | Beat]:
        pack = self._shared.identities.pack(PACK.decode(stored))
        for it in Pack(pack.of_feeds([self._feed]).blocks, pack.notices):
            if type(it) is Reading:
                yield it.key, it.time, sender_of(it.meta.edge, it.meta.source), it
            elif type(it) is Beat:
                yield it

    def record(self, item: Reading) -> Any:
        return self._record_type().build(item.data)


class _Outputs:
    """The alerts or the window rows of one rule, or of all."""

    encode = staticmethod(to_json)
    decode = staticmethod(from_json)

    def __init__(self, shared: Shared, kind: type[Alert | WindowRow], rule: str | None) -> None:
        self._shared, self._rule = shared, rule
        self._record_type = RecordType(kind.__name__, output_shape(kind))

    def unpack(self, stored: bytes) -> Iterator[tuple[str, int, str, Alert | WindowRow]]:
        output = self._shared.identities.output(from_json(stored))
        if isinstance(output, Alert | WindowRow) and self._rule in (None, output.rule):
            yield output.key, output.time if isinstance(output, Alert) else output.end, "", output

    def record(self, item: Alert | WindowRow) -> Any:
        return self._record_type.build(output_data(item))
