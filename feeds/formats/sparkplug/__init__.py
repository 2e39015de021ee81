"""The format `sparkplug`: Sparkplug B, whose data is named by the births that came before it."""

from collections.abc import Iterator

from feeds.fields.cells import SenderRecord
from feeds.formats.base import BadRow, Format, FormatRequest, all_but, typed
from feeds.formats.sparkplug.host import OWN_NAMES, read_message
from feeds.memory.births import Births
from models.config.formats import TimeSpec
from models.readings import Meta

_FIELDS = typed("str", "group node device") | typed("bool", "online") | typed("int", "missed")
_KEY = "coalesce(f'{group}/{node}/{device}', f'{group}/{node}')"


def build(request: FormatRequest) -> Format:
    return Format(
        _read_alone,
        _FIELDS,
        key=_KEY,
        time=TimeSpec(field="timestamp", unit="ms"),
        read_in_order=read_message,
        any_case=True,
        added_fields=all_but(OWN_NAMES),
    )


def _read_alone(payload: bytes, meta: Meta) -> Iterator[SenderRecord | BadRow]:
    return iter(read_message(payload, meta, Births()))
