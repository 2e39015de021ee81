"""Which parts of a request or a publication are kept beside its payload. Pure.

A header, a query parameter or a user property may be a credential under any name at all. So none
is kept unless the config names it, or a format that the config uses reads it.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from fnmatch import translate
from glob import escape
from hashlib import blake2b
from typing import Any

from pydantic import BaseModel, SecretStr

from feeds.plans.matching import ignorer, matcher
from models.config import Config
from models.config.feeds import Feed

PATH = "http.path"
_ALWAYS = ("http.method", "http.header.content-type", "mqtt.content-type")
_OWNTRACKS = ("http.header.x-limit-[ud]", "http.query.[ud]", "http.user")
_READ_BY_FORMAT = {"owntracks": _OWNTRACKS, "raw": ("http.header.filename",)}
_IGNORE_THE_PATH = {"json", "csv", "xml", "xlsx", "cbor", "msgpack", "protobuf", "influx", "form"}
_IGNORE_THE_PATH |= {"value", "ttn", "chirpstack"}
_ATTRIBUTE = re.compile(r"""(?:http\.header|http\.query|mqtt\.user)\.[^'"\\\n]+|http\.user\b""")
_SHORTEST_TOKEN = 16


class Envelope:
    """Picks the headers, parameters and properties that one source keeps with a message.

    Without a config, it knows only the source's own `keep`.
    """

    def __init__(self, keep: Iterable[str], config: Config | None = None, source: str = "") -> None:
        direct = [feed for feed in config.feeds.values() if source in feed.from_] if config else []
        texts = list(_texts_that_may_read(config, source)) if config else []
        named = [escape(name) for text in texts for name in _ATTRIBUTE.findall(text)]
        listed = [*map(_with_header_in_lower_case, keep), *named]
        by_format = (name for feed in direct for name in _READ_BY_FORMAT.get(feed.format_name, ()))
        self.kept = frozenset([*_ALWAYS, *listed, *by_format])  # Patterns of attributes' names.
        self._attributes = _any_of(self.kept)
        self._listed = _any_of(listed)
        self._fields = {name.casefold() for feed in direct for name in _senders_names(feed)}
        self._owntracks_only = bool(direct) and all(f.format_name == "owntracks" for f in direct)
        self._matchers = list(_path_matchers(direct))
        forms = [feed for feed in direct if feed.format_name == "form"]
        self._forms_anywhere = any(not feed.match for feed in forms)
        self._form_matchers = list(_path_matchers(forms))
        self._keeps_path = (
            not direct
            or bool(self._listed(PATH))
            or any(feed.format_name not in _IGNORE_THE_PATH for feed in direct)
            or any("meta.topic" in text for text in texts)
        )

    @property
    def summary(self) -> object:
        """Of two configs with the same feeds, this is equal if they keep the same."""
        return self.kept, self._keeps_path

    def attributes(self, given: Mapping[str, str]) -> dict[str, str]:
        return {name: value for name, value in given.items() if self._attributes(name)}

    def takes_forms(self, path: str) -> bool:
        return self._forms_anywhere or any(it(path) is not None for it in self._form_matchers)

    def reading(self, query: Mapping[str, str]) -> dict[str, str] | None:
        """What feeds read of a form, or of a bare query. None if it is not meant as a reading."""
        if not query or self._owntracks_only:  # OwnTracks posts these with its user and device.
            return None
        return {
            name: value
            for name, value in query.items()
            if name.casefold() in self._fields or self._listed(f"http.query.{name}")
        }

    def path(self, path: str) -> str:
        """With a digest for each level that is long enough for a token, and that nothing reads."""
        if self._keeps_path or len(path) < _SHORTEST_TOKEN:
            return path
        levels = path.split("/")
        for number, level in enumerate(levels):
            if len(level) >= _SHORTEST_TOKEN:
                digest = blake2b(level.encode(errors="replace"), digest_size=6).hexdigest()
                hidden = [*levels[:number], f"~{digest}", *levels[number + 1 :]]
                if all(match("/".join(hidden)) == match(path) for match in self._matchers):
                    levels = hidden
        return "/".join(levels)


def _any_of(patterns: Iterable[str]) -> Any:
    return re.compile("|".join(map(translate, patterns)) or "(?!)").match


def _with_header_in_lower_case(name: str) -> str:
    return name.lower() if name.startswith("http.header.") else name


def _path_matchers(feeds: Iterable[Feed]) -> Iterator[Callable[[str], object]]:
    for feed in feeds:
        with suppress(ValueError):  # A bad pattern is for the workers to refuse.
            yield matcher(feed.match or (), "http")
            yield ignorer(feed.match or (), "http")


def _senders_names(feed: Feed) -> Iterator[str]:
    yield from (spec.from_ or name for name, spec in feed.fields.items())
    yield from (name for name in (feed.time.names if feed.time else ()) if name not in feed.fields)


def _texts_that_may_read(config: Config, source: str) -> Iterator[str]:
    """All the text of the feeds, rules and sinks that come after a source, and of the plugins."""
    reached = {source}
    parts = [*config.feeds.items(), *config.rules.items(), *config.sinks.items()]
    waiting = [(name, part, set(_texts(getattr(part, "from_", None)))) for name, part in parts]
    while ready := [each for each in waiting if not each[2] or each[2] & reached]:
        for each in ready:
            waiting.remove(each)
            reached.add(each[0])
            yield from _texts(each[1])
    for plugin in config.plugins:
        with suppress(OSError):  # An edge need not have the plugins.
            yield plugin.read_text(errors="replace")


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, SecretStr):
        yield value.get_secret_value()
    elif isinstance(value, BaseModel | dict):
        for pair in dict(value).items():
            yield from _texts(pair)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item)
