"""Which schema the id in a message's header names. A body is never read with another's."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from fastavro.schema import to_parsing_canonical_form

from feeds.formats.avro_framing import CONFLUENT, Frame, read_frame
from feeds.formats.base import Undecodable
from feeds.formats.containers import Member, is_container, open_containers
from models.readings import NO_META


class WriterSchemas:
    """One feed's mapping from schema ids to Avro writer schemas.

    An id has the file that is listed for it, or else the schema that a registry gave.

    Failing both, the feed's one `schema` file stands for one id: the first whose body it fitted.
    """

    def __init__(self, listed: Mapping[str, Any], default: Any) -> None:
        self.listed, self.default = listed, default
        self.registered: dict[str, Any] = {}  # By label: a schema, or the text of why it has none.
        # By label, the file that has read it. A worker fills this from what all workers share.
        self.bound: dict[str, str] = {}
        self._fingerprints = {id(s): _fingerprint(s) for s in (*listed.values(), default) if s}

    def find(self, frame: Frame) -> Any:
        """Raises Undecodable."""
        schema = self.listed.get(frame.id) or self.registered.get(frame.label)
        if isinstance(schema, dict):
            return schema
        why = schema or "is not known"
        if not schema and (file := self._file_for(frame)):
            claim = self.claim(frame)
            if self.bound.get(frame.label, claim) != claim:
                why = "was read with another schema file before"
            elif others := [k for k, v in self.bound.items() if v == claim and k != frame.label]:
                why = f"is not known, since the feed's schema file is for {others[0]}"
            else:
                return file
        remedy = f'give its file: format: {{avro: {{schemas: {{"{frame.id}": FILE}}}}}}'
        if frame.protocol == CONFLUENT:
            remedy += f", which its registry serves at /schemas/ids/{frame.id}/schema"
            remedy += "" if schema else ", or set `registry.url`"
        raise Undecodable(f"the Avro schema with id {frame.id} {why}; {remedy}")

    def claim(self, frame: Frame) -> str | None:
        """What reading the frame would bind its label to, if it is read with an unlisted file."""
        if frame.id in self.listed or frame.label in self.registered:
            return None
        file = self._file_for(frame)
        return self._fingerprints[id(file)] if file else None

    def is_certain_of(self, payload: bytes) -> bool:
        """Whether the config alone says how to read this message."""
        return all(frame.id in self.listed for frame in frames_in(payload))

    def _file_for(self, frame: Frame) -> Any:
        """Hortonworks' id may be listed without its version."""
        if file := self.listed.get(str(frame.ids[0])):
            return file
        taken = {self._fingerprints[id(schema)] for schema in self.listed.values()}
        return self.default if self._fingerprints.get(id(self.default)) not in taken else None


def frames_in(payload: bytes) -> Iterator[Frame]:
    """The message's own, or those of the files that are packed in it."""
    with suppress(Undecodable):
        if not is_container(payload):
            yield read_frame(payload)
            return
        for member in open_containers(payload, NO_META):
            if isinstance(member, Member):
                yield from frames_in(member.content)


def _fingerprint(schema: Any) -> str:
    return hashlib.sha256(to_parsing_canonical_form(schema).encode()).hexdigest()[:16]
