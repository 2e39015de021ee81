"""The source that each kind of input stands for, and the feeds that read it."""

import glob
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from app.analysis.decoding import parse_format
from app.analysis.files import InputFile
from app.starter.plan import Plan, PlanEntry, Variable
from app.starter.sample import MAX_BYTES, Sample
from feeds.formats import Undecodable
from feeds.infer.broker import propose_for_broker
from feeds.infer.drafts import Draft
from feeds.infer.files import propose_for_files
from feeds.infer.formats import guess_format
from feeds.infer.notes import Hints, Note, unsure
from feeds.infer.records import NO_RECEIPT
from feeds.infer.words import identifier
from feeds.messages import Message
from models.config.base import Tls
from models.faults import UserError
from models.mqtt_filters import intersection
from models.raw import MAX_PAYLOAD_BYTES

PASSWORD = "MQTT_PASSWORD"
_FILE_BYTES = 2**22  # Of each file that can be cut, how much is looked at.


def broker_settings(url: str, has_password: bool, tls: Tls | None, folder: Path) -> dict[str, Any]:
    """With a variable for whatever may be a secret. Some services take a token as the user."""
    parts = urlsplit(url)
    bare = parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl()
    settings: dict[str, Any] = {
        "type": "mqtt",
        "url": Variable("${MQTT_URL}") if parts.query else bare,
    }
    if parts.username:
        settings["username"] = (
            unquote(parts.username) if has_password else Variable("${MQTT_USERNAME}")
        )
    if has_password:
        settings["password"] = Variable(f"${{{PASSWORD}}}")
    if tls:
        settings["tls"] = {name: _from_folder(path, folder) for name, path in tls if path}
    return settings


def add_broker(plan: Plan, settings: dict[str, Any], sample: Sample, hints: Hints) -> PlanEntry:
    proposal = propose_for_broker(sample.messages, sample.asked, hints, _names(plan))
    source = PlanEntry("broker", settings, [*proposal.notes, *sample.notes()])
    if not proposal.drafts:
        told = " ".join(note.text for note in source.notes)
        raise UserError(f"none of the messages holds a reading. {told}".strip())
    if settings["type"] == "mqtt":
        settings["topics"] = proposal.filters
    brought = {
        topic
        for topic in {meta.topic or "" for _, meta in sample.messages}
        if any(intersection(each, topic) for each in proposal.filters)
    }
    plan.add_source(
        source, proposal.drafts, [it for it in sample.messages if it[1].topic in brought]
    )
    return source


def add_files(plan: Plan, files: Sequence[InputFile], folder: Path, hints: Hints) -> None:
    """`folder` is the config's. A capture stands for the broker or the port that it came from."""
    sample, plain, untitled = Sample(), dict[str, list[Message]](), list[Message]()
    for file in files:
        for message, is_captured in _messages(file):
            if not is_captured:
                plain.setdefault(file.name, []).append(message)
            elif message[1].topic:
                sample.add(message)
            else:
                untitled.append(message)
    try:
        if sample.messages:
            _add_captured(plan, sample, hints)
        if untitled:
            drafts = [
                it for it, _ in propose_for_files({"readings": untitled}, hints, _names(plan))
            ]
            note = unsure("type", "The capture has no topics, so it is taken for a TCP port's.")
            source = PlanEntry("port", {"type": "tcp", "listen": "127.0.0.1:5005"}, [note])
            plan.add_source(source, drafts, untitled)
        _add_plain(plan, plain, folder, hints)
    except Undecodable as error:
        raise UserError(error.reason) from None


def _names(plan: Plan) -> set[str]:
    return {it.name for it in plan.sources} | {it.name for it in plan.feeds}


def _messages(file: InputFile) -> Iterator[tuple[Message, bool]]:
    """Each with whether it is from a capture. Of a large file, only its start."""
    size = 0
    for payload, meta in file.messages(parse_format("json"), "", NO_RECEIPT):
        if meta.topic != file.topic or meta.received != NO_RECEIPT:
            yield (payload, meta), True
            if not meta.topic and (size := size + len(payload)) > MAX_BYTES:
                return
            continue
        is_table = guess_format(payload, meta) == "csv" and b"\0" not in payload[:4096]
        if len(payload) > _FILE_BYTES and is_table:
            payload = payload[: payload.rfind(b"\n", 0, _FILE_BYTES) + 1] or payload
        if len(payload) > MAX_PAYLOAD_BYTES:
            limit = f"{MAX_PAYLOAD_BYTES >> 20} MiB"
            raise UserError(f"{file.name} is over {limit}, the most for one message; split it")
        yield (payload, meta), False
        if (size := size + len(payload)) > _FILE_BYTES:
            return


def _add_captured(plan: Plan, sample: Sample, hints: Hints) -> None:
    if all(meta.peer for _, meta in sample.messages):
        source = add_broker(plan, {"type": "http", "listen": "127.0.0.1:9179"}, sample, hints)
        if any(feed.settings.get("format") == "form" for feed in plan.feeds):
            source.settings["methods"] = ["GET", "POST"]
        text = "The capture names its senders' addresses, so it is taken for that of HTTP requests."
        source.notes.append(unsure("type", text))
    else:
        url = Variable("${MQTT_URL:-mqtt://127.0.0.1:1883}")
        source = add_broker(plan, {"type": "mqtt", "url": url}, sample, hints)
        source.notes.append(
            unsure("url", "A capture does not name its broker. Set MQTT_URL, or write it here.")
        )


def _add_plain(plan: Plan, files: dict[str, list[Message]], folder: Path, hints: Hints) -> None:
    by_files: dict[tuple[str, ...], list[Draft]] = {}
    for draft, names in propose_for_files(files, hints, _names(plan)):
        by_files.setdefault(tuple(names), []).append(draft)
    for group, drafts in by_files.items():
        for path, names in _paths(group, folder):
            taken = {*_names(plan), *(it.name for each in by_files.values() for it in each)}
            source = PlanEntry(identifier("files", taken), {"type": "file", "path": path})
            text = "A pattern such as inbox/*.csv takes later files too."
            source.notes += [Note("path", text)] if "*" not in path else []
            if any(
                Path(name).is_file() and Path(name).stat().st_size > _FILE_BYTES for name in names
            ):
                text = (
                    f"Only the first {_FILE_BYTES >> 20} MiB of a file were looked at. One of over "
                    f"{MAX_PAYLOAD_BYTES >> 20} MiB needs `tail: true`."
                )
                source.notes.append(unsure("path", text))
            plan.add_source(source, drafts, [each for name in names for each in files[name]])


def _paths(names: Sequence[str], folder: Path) -> list[tuple[str, list[str]]]:
    """One pattern, if it takes just these files. Each path comes with the files that it takes."""
    paths = [Path(name).absolute() for name in names]
    if len(paths) > 1:
        letters = takewhile(
            lambda it: len(set(it)) == 1, zip(*(path.name for path in paths), strict=False)
        )
        start = "".join(each[0] for each in letters).rstrip("0123456789")
        pattern = f"{glob.escape(start)}*{glob.escape(paths[0].suffix)}"
        if set(paths[0].parent.glob(pattern)) == set(paths) and paths[0].suffix != ".yaml":
            within = glob.escape(_from_folder(paths[0].parent, folder))
            return [(str(Path(within, pattern)), list(names))]
    return [
        (glob.escape(_from_folder(path, folder)) if path.is_file() else "inbox/*", [name])
        for name, path in zip(names, paths, strict=True)
    ]


def _from_folder(path: Path, folder: Path) -> str:
    """As the config's reader will find it."""
    path, folder = path.parent.resolve() / path.name, folder.resolve()
    return str(path.relative_to(folder) if path.is_relative_to(folder) else path)
