"""For how long a reading stands as evidence: `stale_after`, and its default."""

from collections.abc import Mapping

from models.config import Config
from models.system_feed import SYSTEM


def stale_after(config: Config, feed: str) -> int | None:
    """The feed's own, or else its shortest `silent_for` that has no `where` or `by`."""
    if feed in config.feeds and (own := config.feeds[feed].stale_after) is not None:
        return own or None
    plain = (r for r in config.rules.values() if feed in r.from_ and not (r.where or r.by))
    return min((rule.silent_for for rule in plain if rule.silent_for), default=None)


def feed_limits(config: Config) -> dict[str, int | None]:
    return {feed: stale_after(config, feed) for feed in (*config.feeds, SYSTEM)}


def written_limits(config: Config) -> dict[str, int]:
    """Of the feeds that give their own, with 0 for `false`."""
    given = {name: feed.stale_after for name, feed in config.feeds.items()}
    return {name: int(limit) for name, limit in given.items() if limit is not None}


def with_written_limits(config: Config, limits: Mapping[str, int]) -> Config:
    """The config with these in place of its `written_limits`."""
    given: dict[str, int | None] = {name: limit or False for name, limit in limits.items()}
    feeds = {
        n: it.model_copy(update={"stale_after": given.get(n)}) for n, it in config.feeds.items()
    }
    return config.model_copy(update={"feeds": feeds})
