"""A config's feeds, run in this process with no server."""

import json
import textwrap
from collections import Counter
from pathlib import Path

import pytest

from feeds.enrich.references import References
from feeds.feedset import FeedSet
from feeds.memory.unique import Seen
from feeds.messages import Messages
from feeds.router import Router
from models.config import Config
from models.config.document import Document
from models.extensions import Extensions
from models.faults import ConfigError
from models.readings import Meta

T0 = 1_767_225_600_000  # 2026-01-01T00:00:00Z
_SOURCES = {
    "broker": {"type": "mqtt", "url": "mqtt://127.0.0.1:1883", "topics": ["#"]},
    "line": {"type": "tcp", "listen": "127.0.0.1:5005"},
    "posts": {"type": "http", "listen": "127.0.0.1:9179"},
    "inbox": {"type": "file", "path": "inbox/*"},
}


def parse_config(text, folder=Path()):
    """Unless the text has its own, the sources are broker, line, posts and inbox."""
    document = Document.parse(textwrap.dedent(text), folder / "headwater.yaml")
    document.tree.setdefault("sources", _SOURCES)
    return document.validate(Config)


def faults_of(text):
    with pytest.raises(ConfigError) as raised:
        FeedSet(parse_config(text), Extensions())
    return [str(fault) for fault in raised.value.faults]


def message(payload, source="line", offset=0, **envelope):
    if not isinstance(payload, bytes):
        payload = (payload if isinstance(payload, str) else json.dumps(payload)).encode()
    envelope = {"received": T0, "ingested": T0} | envelope
    return payload, Meta("depot", source, offset=offset, **envelope)


class Outcome:
    def __init__(self, parts):
        self.parts = list(parts)
        self.readings = [reading for part in self.parts for reading in part.readings]
        self.dead = [letter for part in self.parts for letter in part.dead]
        self.dead_messages = sum(len(part.refused) for part in self.parts)
        self.data = [reading.data for reading in self.readings]

    def counts(self, feed):
        """Kept, dropped and dead."""
        total = Counter()
        for counts in (part.counts[feed] for part in self.parts if feed in part.counts):
            total.update(kept=counts.kept, dropped=counts.dropped, dead=counts.dead)
        return total["kept"], total["dropped"], total["dead"]


class Routing:
    def __init__(self, text, folder=Path(), extensions=None, **options):
        self.config = parse_config(text, folder)
        self.feeds = FeedSet(self.config, extensions or Extensions())
        self.references = References(self.feeds)
        self.router = Router(self.feeds, self.references, **options)
        self.seen = Seen()

    def missing_answers(self, *messages):
        """The requests that `http` steps would need answered first."""
        requests = set()
        list(self.router.rehearse(Messages.of(list(messages)), requests, 0, None, self.seen))
        return requests

    def set_lookup(self, name, content):
        content = content if isinstance(content, str) else json.dumps(content)
        self.references.set_lookup(name, self.feeds.lookups[name].parse(content.encode()))

    def send(self, *payloads, source="line", **envelope):
        messages = [message(each, source, n, **envelope) for n, each in enumerate(payloads)]
        outcome = Outcome(self.router.route(Messages.of(messages), self.seen))
        outcome.taken = len(payloads) - outcome.dead_messages
        return outcome

    def one(self, payload, **envelope):
        outcome = self.send(payload, **envelope)
        assert not outcome.dead
        (reading,) = outcome.readings
        return reading
