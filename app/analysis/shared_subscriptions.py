"""Warns of feeds that a shared MQTT subscription would spoil."""

from collections.abc import Iterator

from feeds.feedset import FeedSet
from models.config.feeds import Feed
from models.config.sources import MqttSource
from models.faults import Fault
from models.mqtt_filters import split_share


def shared_subscription_warnings(feeds: FeedSet) -> Iterator[Fault]:
    for source_name, source in feeds.config.sources.items():
        if not isinstance(source, MqttSource) or not source.shared_filters:
            continue
        is_divided = source.shared_filters == source.topics and len(source.edges or ()) != 1
        for name in feeds.by_source[source_name]:
            feed = feeds.config.feeds[name]
            for group, topics in map(split_share, feed.match or ()):
                if group:
                    problem = "a message's topic does not start with its subscription's $share"
                    yield Fault(("feeds", name, "match"), problem, f"write {topics}", warning=True)
        reading = {it for name in feeds.by_source[source_name] for it in feeds.lineage(name)[1]}
        for name in sorted(reading) if is_divided else ():
            for option in _options_with_memory(feeds.config.feeds[name]):
                yield Fault(
                    ("feeds", name, option),
                    f"each edge remembers only its own share of {source_name}'s messages",
                    "have the broker send all of a device's messages to one edge",
                    warning=True,
                )


def _options_with_memory(feed: Feed) -> list[str]:
    used = {"unique": feed.unique, "hold": feed.hold, "format": feed.format_name == "sparkplug"}
    return [option for option, is_used in used.items() if is_used]
