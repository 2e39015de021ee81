"""OwnTracks' positions and region events, over MQTT or HTTP."""

from collections.abc import Iterator
from typing import Any

from feeds.fields.cells import SenderRecord
from feeds.formats.base import BadRow, Format, FormatRequest, typed
from feeds.formats.json import bad_record, to_json
from feeds.formats.json_syntax import json_objects
from models.config.formats import FieldSpec, TimeSpec
from models.readings import Meta

# The Wi-Fi's name, pictures and places of interest are left out, unless a feed lists them.
_FIELDS = (
    typed("str", "phone user device _type")
    | typed("int", "tst")
    | typed("float", "lat lon alt")
    | dict.fromkeys(("acc", "vac", "vel", "cog", "batt"), FieldSpec(type="float", missing=[-1]))
    | typed("int", "bs")
    | typed("float", "p")
    | typed("str", "t conn tid")
    | typed("int", "m created_at")
    | typed("str", "inregions event desc rid")
    | typed("int", "wtst")
)
_NEEDS = {"location": ("lat", "lon", "tst"), "transition": ("event", "tst")}


def build(request: FormatRequest) -> Format:
    return Format(_read, _FIELDS, "phone", TimeSpec(field="tst"), alone=to_json)


def _read(payload: bytes, meta: Meta) -> Iterator[SenderRecord | BadRow]:
    if not payload.strip():
        return  # The apps post these, and clear a retained position with one.
    for message in json_objects(payload):
        if isinstance(message, BadRow):
            yield message
        elif problem := _problem(message):
            yield bad_record(problem, message)
        elif message["_type"] in _NEEDS:
            yield _with_identity(message, meta)
        # The rest is not telemetry. A `configuration` can hold a password, so is no dead letter.


def _problem(message: SenderRecord) -> str | None:
    if not isinstance(kind := message.get("_type"), str):
        return "not an OwnTracks message: it has no _type"
    if kind == "encrypted":
        return "the OwnTracks message is encrypted; remove the app's encryption key, and use TLS"
    if lacking := [name for name in _NEEDS.get(kind, ()) if message.get(name) is None]:
        return f"the OwnTracks {kind} has no {', '.join(lacking)}"
    return None


def _with_identity(message: SenderRecord, meta: Meta) -> SenderRecord | BadRow:
    user, device = _identity(message, meta)
    phone = "/".join(filter(None, (user, device)))
    # Never `tid`, which phones share. Outside HTTP, a topic or a file is one phone's.
    if not phone and any(name.startswith("http.") for name in meta.attributes or ()):
        problem = "the post does not say whose it is; set the app's username and device ID"
        return bad_record(problem, message)
    phone = phone or (meta.topic or meta.source).removesuffix("/event")
    record = {**message, "phone": phone, "user": user, "device": device}
    if isinstance(regions := message.get("inregions"), list):
        record["inregions"] = ", ".join(name for name in regions if isinstance(name, str))
    return record


def _identity(message: SenderRecord, meta: Meta) -> tuple[str | None, str | None]:
    request = meta.attributes or {}
    claims = [
        (request.get("http.header.x-limit-u"), request.get("http.header.x-limit-d")),
        (request.get("http.query.u"), request.get("http.query.d")),
        _in_topic(meta.topic),
        _in_topic(message.get("topic")),
        (request.get("http.user"), None),
    ]
    user = next((user for user, _ in claims if user), None)
    return user, next((device for _, device in claims if device), None)


def _in_topic(topic: Any) -> tuple[str | None, str | None]:
    levels = topic.split("/") if isinstance(topic, str) else []
    after = levels[levels.index("owntracks") + 1 :] if "owntracks" in levels else []
    return (after[0], after[1]) if len(after) >= 2 else (None, None)
