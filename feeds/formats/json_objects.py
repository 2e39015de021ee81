"""Reads many messages that are each one JSON object, straight into columns."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from itertools import compress, count
from typing import Any

import msgspec
from msgspec.structs import astuple

from feeds.fields.cells import ABSENT, Cells, path_steps, spellings
from models.columns import LazyColumns, Rows

_LARGEST = 2**20  # `json_syntax` looks harder at a larger message before it spends memory on it.
_MOST_UNWANTED = 64  # Names. With more, skipping them in a Struct costs what a dict does.
_BATCHES_AS_DICTS = 200  # Then the senders of so many names may have gone.

_decode_dict = msgspec.json.Decoder(dict[str, Any]).decode
_decode_names = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class ObjectReader:
    """Decodes into a Struct of every name that it has met, which costs 0.4 of what a dict does.

    It must know the unwanted names too, since any of them might be a wanted one in another case.
    """

    def __init__(self, sources: Iterable[str]) -> None:
        """`sources` are the names and paths that a feed reads."""
        self._roots = {name for source in sources for name in (source, path_steps(source)[0])}
        self._decode: Callable[[bytes], Any]
        self._start_afresh()

    def read(self, payloads: Sequence[bytes]) -> tuple[Rows, Cells]:
        """The rows that are one strict object each, and their cells."""
        if self._names is None and next(self._batches_as_dicts) == _BATCHES_AS_DICTS:
            self._start_afresh()
        # A value that is skipped is not checked, and one in another encoding changes all of them.
        if max(map(len, payloads)) > _LARGEST or not b"".join(payloads).isascii():
            payloads = [payload if _is_plain(payload) else b"" for payload in payloads]
        records: list[Any] = []
        rest, rows = iter(payloads), range(len(payloads))
        refused = False
        while len(records) < len(payloads):
            try:
                records += map(self._decode, rest)
            except (ValueError, RecursionError) as error:
                if isinstance(error, msgspec.ValidationError) and self._meet(
                    payloads[len(records) :]
                ):
                    return self.read(payloads)
                records.append(None)
                refused = True
        if not refused:
            return rows, self._cells(records)
        is_read = [record is not None for record in records]
        return list(compress(count(), is_read)), self._cells(list(compress(records, is_read)))

    def _start_afresh(self) -> None:
        self._names: dict[str, bool] | None = {}  # Whether each is wanted. None if too many.
        self._batches_as_dicts = count()
        self._learn(())

    def _cells(self, records: list[Any]) -> Cells:
        if self._names is None:
            return Cells.of(records)
        flat: list[Any] = []
        for values in map(astuple, records):
            flat += values
        places = {name: at for at, (name, wanted) in enumerate(self._names.items()) if wanted}
        width = len(self._names)
        return Cells(len(records), LazyColumns(places, lambda name: flat[places[name] :: width]))

    def _meet(self, payloads: Sequence[bytes]) -> bool:
        """If the first has a new name, learn those of all of them."""
        new: dict[str, Any] = {}
        for payload in payloads if self._names is not None else ():
            with suppress(ValueError, RecursionError):
                new |= dict.fromkeys(_decode_names(payload).keys() - (self._names or {}).keys())
            if not new or len(new) > len(self._roots) + _MOST_UNWANTED:
                break
        if new:
            self._learn(new)
        return bool(new)

    def _learn(self, new: Collection[str]) -> None:
        assert self._names is not None
        wanted = self._roots.union(*(spellings(root, new) for root in self._roots))
        names = self._names | {name: name in wanted for name in sorted(new)}
        fields = [
            (f"f{n}", Any if w else msgspec.Raw, ABSENT) for n, w in enumerate(names.values())
        ]
        self._names, self._decode = None, _decode_dict
        if len(names) <= len(self._roots) + _MOST_UNWANTED:
            with suppress(ValueError):  # A name with a quote or a control character in it.
                rename = {f"f{n}": name for n, name in enumerate(names)}
                struct = msgspec.defstruct(
                    "Sent", fields, rename=rename, forbid_unknown_fields=True, gc=False
                )
                self._names, self._decode = names, msgspec.json.Decoder(struct).decode


def _is_plain(payload: bytes) -> bool:
    try:
        return len(payload) <= _LARGEST and bool(payload.decode())
    except ValueError:
        return False
