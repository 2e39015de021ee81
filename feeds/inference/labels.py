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
_TITLE_LINES = 4
_STRUCTURED = re.compile(r"""\{|\[\s*["'\d\[]""")
_NAME_COLUMN = re.compile(r"(\w+[ _])?names?|(class)?(names?|labels?)|class(es)?|categor(y|ies)")
_NUMBER_COLUMN = re.compile(r"(\w+[ _])?(id|index|idx|no|number)|class|label|#|")
_WHOLE = re.compile(r"-?\d{1,18}(\.0+)?")
_NUMBER, _MARK = rf"""["']?(?P<number>{_WHOLE.pattern})["']?""", r" ?[:,;=|\t]\s*"
_NUMBER_FIRST = re.compile(rf"{_NUMBER}(?P<mark>{_MARK}|[.)]\s+|\s+)(?P<name>\S.*)")
_NUMBER_LAST = re.compile(rf"(?P<name>\S.{{0,200}}?){_MARK}{_NUMBER}")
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
    if "" in (names.values() if isinstance(names, dict) else names):
        raise Unfit("labels", f"{where} has an empty name", "name every class")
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
    lines = [trim(each).replace("\u00a0", " ") for each in split_lines(text)]
    lines = [line for line in lines if line.strip(",;\t ") and not line.startswith("```")]
    if len(lines) != len(classes) or lines[0].startswith("//"):  # A name may begin with #.
        lines = [line for line in lines if not line.startswith(("#", "//", "sep="))]
    if _STRUCTURED.match(text := "\n".join(lines)):
        return _structured(text)
    if len(lines) > len(classes) and (names := _table(lines)):
        return names
    if len(lines) == 1:
        lines = _rows(lines)[0]
    lines = [line.strip(",;\t ") for line in lines]
    return _numbered(lines, classes) or [_unquoted(_SYNSET.sub("", line)) for line in lines]


def _rows(lines: list[str]) -> list[list[str]]:
    mark = max(",;\t|", key=lines[0].count)
    try:
        rows = csv.reader(lines, delimiter=mark, skipinitialspace=True)
        return [list(map(trim, row)) for row in rows]
    except csv.Error as error:
        raise Unfit("labels", f"the labels cannot be read: {error}", _ONE_A_LINE) from None


def _table(lines: list[str]) -> Names | None:
    """Under a header, which may have a title above it, the columns of names and of numbers."""
    for top, line in enumerate(lines[:_TITLE_LINES]):
        header = [cell.lower() for cell in _rows([line])[0]]
        if not (named := [n for n, cell in enumerate(header) if _NAME_COLUMN.fullmatch(cell)]):
            continue
        if len(header) == 1:
            return [_unquoted(each.strip(",;\t ")) for each in lines[top + 1 :]]
        rows = [row + [""] * len(header) for row in _rows(lines[top:])[1:]]
        columns = [[row[n] for row in rows] for n in range(len(header))]
        counting = [n for n, cells in enumerate(columns) if all(map(_WHOLE.fullmatch, cells))]
        names = columns[min(named, key=lambda n: (n in counting, "name" not in header[n]))]
        numbers = [n for n in counting if _NUMBER_COLUMN.fullmatch(header[n])]
        return _by_number(columns[numbers[0]], names) if numbers else names
    return None


def _numbered(lines: list[str], classes: Sequence[int]) -> dict[int, str]:
    """A number before a mere space may be part of the name, as in "2 people"."""
    for form in (_NUMBER_FIRST, _NUMBER_LAST):
        found = [match for line in lines if (match := form.fullmatch(line))]
        numbers = [match["number"] for match in found]
        is_marked = form is _NUMBER_FIRST and all(match["mark"].strip(" ") for match in found)
        if len(found) == len(lines) and (is_marked or {*map(_whole, numbers)} >= set(classes)):
            return _by_number(numbers, [_unquoted(match["name"]) for match in found])
    return {}


def _by_number(numbers: list[str], names: list[str]) -> dict[int, str]:
    if len(found := dict(zip(map(_whole, numbers), names, strict=True))) < len(names):
        raise Unfit("labels", "two of the labels have one number", "give each class its own")
    return found


def _whole(text: str) -> int:
    return int(text.partition(".")[0])


def _unquoted(name: str) -> str:
    if len(name) > 1 and name[0] == name[-1] and name[0] in "\"'":
        return trim(name[1:-1].replace(name[0] * 2, name[0]))
    return name


def _structured(text: str) -> Names:
    """JSON, or a printed Python list or dict, which may have numbers for keys."""
    for parse in (pyjson5.decode, ast.literal_eval):
        try:
            return _names_in(parse(text))
        except (pyjson5.Json5Exception, ValueError, SyntaxError, RecursionError, TypeError):
            continue
    problem = "the labels begin like JSON, and are neither a list of names nor names by number"
    raise Unfit("labels", problem, _ONE_A_LINE)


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
