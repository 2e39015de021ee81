"""The names of a model's classes, from a file of labels or from the model's metadata."""

import ast
import csv
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyjson5

from feeds.formats.text import split_lines, to_text, trim
from feeds.inference.faults import Unfit

_MAX_BYTES = 2**22
_METADATA_KEYS = ("names", "labels", "class_names", "classes", "id2label")
_HEADER_WORDS = r"(id|index|idx|no|number|(class|display|label)?[ _]?(name|id|index)s?|labels?|"
_HEADER = re.compile(rf"(\W*{_HEADER_WORDS}class(es)?|category|categories)\b)+\W*", re.IGNORECASE)
_NUMBERED = re.compile(r"""["']?(-?\d{1,18})["']?(\s*[:,;=|\t]\s*|[.)]\s+|\s+)(\S.*)""")
_SYNSET = re.compile(r"^n\d{8}\s+")  # ImageNet's list puts these before its names.
_ONE_A_LINE = "write one name on each line, in the order of the model's classes"

Names = list[str] | dict[int, str]  # In the order of the classes, or by their numbers.


def names_of(
    classes: Sequence[int], given: Path | list[str] | None, metadata: Mapping[str, str]
) -> dict[int, str]:
    """Each class's name, or nothing if nobody names them. Raises Unfit."""
    if isinstance(given, Path):
        return _matched(classes, _parse(_read(given), classes), given.name)
    if given is not None:
        return _matched(classes, given, "`labels`")
    for key in (each for each in _METADATA_KEYS if each in metadata):
        return _matched(classes, _parse(metadata[key], classes), f"the model's metadata {key!r}")
    return {}


def has_names(metadata: Mapping[str, str]) -> bool:
    return any(key in metadata for key in _METADATA_KEYS)


def _read(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            content = stream.read(_MAX_BYTES + 1)
    except OSError as error:
        raise Unfit("labels", f"cannot read {file}: {error.strerror}", "check the path") from None
    if len(content) > _MAX_BYTES:
        raise Unfit("labels", f"{file.name} is over 4 MiB", _ONE_A_LINE)
    if "\0" in (text := to_text(content).rstrip("\0")):
        raise Unfit("labels", f"{file.name} is not plain text", "save it as UTF-8 text")
    return text


def _matched(classes: Sequence[int], names: Names, where: str) -> dict[int, str]:
    if isinstance(names, dict):
        if names.keys() >= set(classes) and (len(names) == len(classes) or _has_gaps(classes)):
            return {each: names[each] for each in classes}
        if len(names) == len(classes) and max(names) - min(names) >= len(names):
            problem = f"the numbers in {where} are not those of the model's classes"
            raise Unfit("labels", problem, f"those run from {min(classes)} to {max(classes)}")
        names = [name for _, name in sorted(names.items())]
    if len(names) != len(classes):
        problem = f"{where} has {len(names)} names, and the model has {len(classes)} classes"
        if names and len(names) == len(classes) + 1:
            raise Unfit("labels", problem, f"if {names[0]!r:.60} is no class of it, remove that")
        raise Unfit("labels", problem, _ONE_A_LINE)
    return dict(zip(sorted(classes), names, strict=True))


def _has_gaps(classes: Sequence[int]) -> bool:
    """As when some classes were not among those that it was trained on."""
    return max(classes) - min(classes) >= len(classes)


def _parse(text: str, classes: Sequence[int]) -> Names:
    if (names := _structured(trim(text))) is not None:
        return names
    lines = [line for each in split_lines(text) if (line := trim(each).strip(",;\t "))]
    if len(lines) != len(classes):
        lines = [line for line in lines if not line.startswith(("#", "sep="))]
    if len(lines) == len(classes) + 1 and _HEADER.fullmatch(lines[0]):
        del lines[0]
    if len(lines) == 1 and (mark := re.search(r"[,;\t]", lines[0])):
        lines = list(map(trim, next(csv.reader(lines, delimiter=mark[0], skipinitialspace=True))))
    return _numbered(lines, classes) or [_unquoted(_SYNSET.sub("", line)) for line in lines]


def _numbered(lines: list[str], classes: Sequence[int]) -> dict[int, str]:
    """A number before a mere space may be part of the name, as in "2 people"."""
    found = [match for line in lines if (match := _NUMBERED.fullmatch(line))]
    names = {int(match[1]): _unquoted(match[3]) for match in found}
    if len(found) != len(lines):
        return {}
    is_marked = all(match[2].strip(" ") for match in found)
    if is_marked and len(names) != len(lines):
        raise Unfit("labels", "two of the labels have one number", "give each class its own")
    return names if is_marked or names.keys() >= set(classes) else {}


def _unquoted(name: str) -> str:
    if len(name) > 1 and name[0] == name[-1] and name[0] in "\"'":
        return trim(name[1:-1].replace(name[0] * 2, name[0]))
    return name


def _structured(text: str) -> Names | None:
    """JSON, or a printed Python list or dict, which may have numbers for keys."""
    if not (text.startswith(("[", "{")) and text.endswith(("]", "}"))):
        return None
    for parse in (pyjson5.decode, ast.literal_eval):
        try:
            return _names_in(parse(text))
        except (pyjson5.Json5Exception, ValueError, SyntaxError, RecursionError, TypeError):
            continue
    return None


def _names_in(document: Any) -> Names:
    if isinstance(document, list):
        return list(map(_name, document))
    if not isinstance(document, dict):
        raise ValueError
    for key in _METADATA_KEYS:
        if isinstance(document.get(key), list | dict):
            return _names_in(document[key])
    if all(type(each) is int for each in document.values()):  # PyTorch's `class_to_idx`.
        return {number: str(name) for name, number in document.items()}
    return {int(number): _name(name) for number, name in document.items()}


def _name(value: Any) -> str:
    """Keras' index of ImageNet has an id and a name for each class."""
    name = value[-1] if isinstance(value, list) and value else value
    if not isinstance(name, str | int):
        raise ValueError
    return trim(str(name))
