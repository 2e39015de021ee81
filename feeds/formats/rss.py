"""RSS and Atom: a reading for each item, with the fields of a travel advisory where it is one."""

import io
import re
from collections.abc import Iterator
from typing import Any

from feeds.fields.cells import SenderRecord
from feeds.formats.base import Format, FormatRequest, Undecodable, typed
from feeds.formats.xml import DECLARES_ENTITIES, xml_text
from models.config.formats import TimeSpec
from models.readings import Meta

MAX_BYTES = 8 * 2**20
_FIELDS = (
    typed("str", "guid title link")
    | typed("time", "pubDate")
    | typed("str", "description author category country country_tag threat_level")
    | typed("int", "level")
)
_ADVISORY = re.compile(r"Level ([1-4])\b")
_WHOLE = re.compile(r"</(rss|feed|\w+:RDF)\s*>")


def build(request: FormatRequest) -> Format:
    # A guid may stay while its item changes, as an advisory's does.
    unique = ["guid", "pubDate", "title", "description"]
    return Format(_read, _FIELDS, "guid", TimeSpec(field="pubDate"), unique)


def _read(payload: bytes, meta: Meta) -> Iterator[SenderRecord]:
    import feedparser

    if len(payload) > MAX_BYTES:
        raise Undecodable(f"the RSS is over {MAX_BYTES >> 20} MiB")
    text = xml_text(payload)
    if "<!ENTITY" in text:
        raise Undecodable(DECLARES_ENTITIES)
    if not _WHOLE.search(text):
        raise Undecodable("not RSS or Atom, or it is cut short")
    try:
        # As a stream: feedparser would take text for a file's name or a URL, and open that.
        parsed = feedparser.parse(
            io.BytesIO(text.encode()),
            response_headers={"content-type": "application/xml; charset=utf-8"},
            sanitize_html=False,
            resolve_relative_uris=False,
        )
    except Exception as error:  # Its forgiving parser trips over some damage.
        raise Undecodable(f"not valid RSS: {error}") from None
    if not parsed.get("version"):
        raise Undecodable("not RSS or Atom")
    yield from map(_item, parsed.entries)


def _item(entry: Any) -> SenderRecord:
    tags = [tag for tag in entry.get("tags", ()) if tag.get("term")]
    by_domain = {tag.get("scheme"): tag["term"] for tag in reversed(tags)}
    title = entry.get("title") or ""
    level = _ADVISORY.match(by_domain.get("Threat-Level", ""))
    country, marked, _ = title.partition(" - Level ")
    return dict(entry) | {
        "guid": entry.get("id") or entry.get("link") or title,
        "pubDate": entry.get("published") or dict(entry).get("updated"),
        "description": entry.get("summary"),
        "category": ", ".join(tag["term"] for tag in tags) or None,
        "country": country if marked and level else None,
        "country_tag": by_domain.get("Country-Tag"),
        "threat_level": by_domain.get("Threat-Level"),
        "level": level and level[1],
    }
