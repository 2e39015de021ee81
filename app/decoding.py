"""What `decode` and `query` need to read files: a feed made of a bare format, and its lookups."""

import asyncio
from collections.abc import Iterable
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from feeds.feedset import FeedSet
from feeds.formats import Undecodable
from feeds.formats.base import Request
from feeds.formats.catalog import find_format
from feeds.infer import infer
from feeds.references import References
from models.config import Config
from models.config.formats import Decoding
from models.config.validation import explain
from models.extensions import Extensions
from models.faults import ConfigError, UserError
from models.readings import Meta

SOURCE = "file"

Messages = Iterable[tuple[bytes, Meta]]


def parse_format(format_: str) -> Decoding:
    try:
        tree = {"format": YAML(typ="safe").load(format_)}
        return Decoding.model_validate(tree)
    except YAMLError:
        raise UserError("a format is a name, or options like '{csv: {header: false}}'") from None
    except ValidationError as error:
        raise ConfigError(*explain(error, Decoding, tree)) from None


def stand_in_feed(
    decoding: Decoding, messages: Messages, extensions: Extensions
) -> tuple[str, FeedSet]:
    """A config of one feed. Where the format brings no fields, the files' own are taken."""
    name = decoding.format_name.replace(".", "_")
    feed: dict[str, Any] = {"from": SOURCE, "format": decoding.format}
    request = Request(decoding.format_options)
    if not find_format(decoding.format_name, request, extensions).fields:
        try:
            proposal = infer(decoding, messages, extensions)
            feed |= {"fields": proposal.fields, "key": proposal.key, "time": proposal.time}
        except Undecodable:
            feed["fields"] = {"value": "str"}  # The dead letters will say what is wrong.
    source = {"type": "file", "path": "*"}
    config = Config.model_validate({"sources": {SOURCE: source}, "feeds": {name: feed}})
    return name, FeedSet(config, extensions)


def references_for(feeds: FeedSet, name: str) -> References:
    """With the lookups that the feed needs. Other feeds' readings are for `eval` to bring."""
    references = References(feeds)
    steps = (step for feed in feeds.needed_for([name]) for step in feeds.plans[feed].steps)
    for lookup in {step.lookup for step in steps if step.lookup}:
        from clients.lookups import load_lookup

        references.set_lookup(
            lookup, asyncio.run(load_lookup(lookup, feeds.config.lookups[lookup]))
        )
    return references
