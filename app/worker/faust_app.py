"""The Faust app that plugins see: ours, with a typed topic for each feed and rule."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any

from agents.runtime.app import App
from agents.runtime.channels import UnpackingTopic
from app.compiling import compile_config
from models.config.loader import LoadedConfig
from models.extensions import Extensions
from models.faults import UserError, suggest
from models.outputs import Alert, WindowRow, from_json, to_json
from models.records import RecordType, output_data, output_shape
from models.shapes import Shape
from models.stored_packs import PACK

Unpacked = tuple[str, int, Any, Callable[[], bytes]]


class HeadwaterApp(App):
    """The worker's Faust app, which offers plugins the feeds, alerts and rows as topics."""

    def __init__(self, loaded: LoadedConfig, extensions: Extensions) -> None:
        super().__init__(loaded.config, loaded.fingerprint)
        self._extensions = extensions
        self._record_types: dict[str, RecordType] = {}

    def feed(self, name: str) -> UnpackingTopic:
        """A feed's readings, as Records, keyed by device."""
        _require("feed", name, [*self.shared.config.feeds, "system"])

        def unpack(stored: bytes) -> Iterator[Unpacked]:
            build = self._record_type(name).build
            for item in self.shared.identities.pack(PACK.decode(stored)).readings([name]):
                yield item.key, item.time, build(item.data), partial(to_json, item)

        return self._unpacking(self.own_topics.readings.name, unpack)

    def record(self, feed: str) -> Any:
        """The class of a feed's Records."""
        _require("feed", feed, [*self.shared.config.feeds, "system"])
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
            _require("rule", rule, self.shared.config.rules)
        record_type = RecordType(kind.__name__, output_shape(kind))

        def unpack(stored: bytes) -> Iterator[Unpacked]:
            output = self.shared.identities.output(from_json(stored))
            if isinstance(output, Alert | WindowRow) and rule in (None, output.rule):
                time = output.time if isinstance(output, Alert) else output.end
                record = record_type.build(output_data(output))
                yield output.key, time, record, partial(to_json, output)

        return self._unpacking(topic, unpack)

    def _unpacking(
        self, topic: str, unpack: Callable[[bytes], Iterable[Unpacked]]
    ) -> UnpackingTopic:
        channel = UnpackingTopic(self, topics=[topic])
        channel.unpack = unpack
        return channel

    def _record_type(self, feed: str) -> RecordType:
        if feed not in self._record_types:
            self._record_types[feed] = RecordType(feed, self._shapes[feed])
        return self._record_types[feed]

    @cached_property
    def _shapes(self) -> Mapping[str, Shape]:
        """Not before they are needed, since a plugin may yet add a function that a feed uses."""
        return compile_config(self.shared.config, self._extensions).feeds.shapes


def _require(kind: str, name: str, known: Iterable[str]) -> None:
    if name not in known:
        raise UserError(f"there is no {kind} {name!r}; {suggest(name, known)}")
