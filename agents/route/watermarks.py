"""Tells the rules how far one route task has come in NAME.raw. See `rules/sequencer.py`."""

from agents.publish_readings import PackWriter
from models.config import Config
from models.config.sources import KafkaSource
from models.readings import ANY_EDGE, Beat, Watermark
from models.times import now_ms

_PACK_SPAN_MS = 500  # A backlog is put in order to within this.
_JITTER_MS = 2_500  # How much further apart than a heartbeat two watermarks may be.


def has_edges(config: Config) -> bool:
    return not all(isinstance(source, KafkaSource) for source in config.sources.values())


class Watermarks:
    """Stamps one route task's packs with how far in time it has read its raw partition."""

    def __init__(self, config: Config, partition: int) -> None:
        self._config = config
        self._partition = partition
        self._has_edges = has_edges(config)
        self._newest: Watermark | None = None
        self._told_in = 0  # The number of the heartbeat.

    def reach(self, time: int, last: Watermark | None) -> Watermark | None:
        """A new one for what reached Kafka at this time, unless the `last` will do."""
        return None if last and time - last.time <= _PACK_SPAN_MS else self._new(time)

    def keep_time(self, packs: PackWriter, caught_up: bool, knows_edges: bool) -> None:
        """Once a heartbeat, so that a partition with no messages is not waited for.

        One with no edges says so just once, or the cost would be the square of the partitions.
        """
        now, newest, heartbeat = now_ms(), self._newest, self._config.edge.heartbeat
        if self._has_edges and self._partition and caught_up and not knows_edges:
            if not (newest and newest.idle):
                packs.watermark = self._new(now, idle=True)
                packs.broadcast([])
            return
        has_just_caught_up = caught_up and newest is not None and newest.is_stale
        if now // heartbeat == self._told_in and not has_just_caught_up:
            return
        time = now if caught_up else newest.time if newest else None
        if time is None:
            return
        self._told_in = now // heartbeat
        packs.watermark = self._new(time)
        if self._partition == 0:
            sources = dict.fromkeys(self._config.sources, 0)
            packs.broadcast([Beat(ANY_EDGE, time, heartbeat, sources, complete=True)])
        elif self._has_edges:
            packs.broadcast([])

    def _new(self, time: int, idle: bool = False) -> Watermark | None:
        if self._has_edges:
            config = self._config
            slack = config.edge.heartbeat + _JITTER_MS
            self._newest = Watermark(
                self._partition, config.kafka.partitions, time, now_ms(), slack, idle
            )
        return self._newest
