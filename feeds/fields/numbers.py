"""Numbers in text, as devices and spreadsheets write them."""

import re
from decimal import Decimal

_LONGEST = 400
_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,4})?", re.ASCII)
_SPACERS = " '\u2019\u00a0\u202f"
_WITH_MARK = {
    mark: re.compile(
        rf"[+-]?(\d*|[1-9]\d{{0,2}}([{other}{_SPACERS}])\d{{3}}(\2\d{{3}})*)"
        rf"([{mark}]\d+)?([eE][+-]?\d{{1,4}})?",
        re.ASCII,
    )
    for mark, other in (".,", ",.")
}


class AmbiguousNumber(ValueError):
    """A number whose separator may mark thousands or decimals, such as 1,234."""


def decimal_mark(text: str) -> str | None:
    """The decimal mark that a number proves: none for 12 or 1,234, and a comma for 1,5."""
    fitting = [mark for mark, form in _WITH_MARK.items() if form.fullmatch(text)]
    return fitting[0] if len(fitting) == 1 else None


def plain_number(text: str, mark: str | None = None) -> str:
    """Rewrite a number as Python reads it. `mark` settles 1,234 and 1.234. Raises ValueError."""
    if len(text) > _LONGEST:
        raise ValueError("too long for a number")
    if mark != "," and _PLAIN.fullmatch(text):
        return text
    text = text.replace("\u2212", "-")
    proven = decimal_mark(text)
    if not proven and not _WITH_MARK["."].fullmatch(text):
        raise ValueError("not a number")
    if not proven and not mark and "," in text:
        raise AmbiguousNumber("could have a decimal comma or a thousands separator")
    mark = proven or mark or "."
    plain = re.sub(rf"[^\deE{mark}+-]", "", text).replace(",", ".")
    if not _PLAIN.fullmatch(plain):
        raise ValueError("not a number")
    return plain


def whole_number(number: float | Decimal) -> int:
    """60.0 is whole, and 60.5 is not. Raises ValueError."""
    if number != number or not -(2**63) <= number < 2**63 or number != int(number):
        raise ValueError("not a whole number of 64 bits")
    return int(number)
