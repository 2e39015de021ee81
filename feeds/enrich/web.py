"""An `http` step's URLs, and the answers that were fetched for them."""

import re
from collections import OrderedDict
from collections.abc import Callable
from string import Formatter
from typing import Any, NamedTuple
from urllib.parse import quote

from models.expressions import Expression, ExpressionError, key_text

MAX_ANSWERS = 100_000
MAX_URL_LENGTH = 4000
_FIXED_HOST = re.compile(r"https?://[^/?#{}]+([/?]|$)")
_URL_PUNCTUATION = "%/:=&?~+!$,;'@()*[]"


class WebRequest(NamedTuple):
    """A URL that an `http` step needs fetched."""

    feed: str
    step: str
    url: str  # It may hold a secret.


class Answers:
    """The cache of one `http` step. When it is full, the answer least lately needed goes."""

    def __init__(self) -> None:
        self._answers: OrderedDict[str, tuple[dict[str, Any] | None, int]] = OrderedDict()

    def add(self, url: str, value: dict[str, Any] | None, expires: int) -> None:
        self._answers[url] = value, expires
        self._answers.move_to_end(url)
        if len(self._answers) > MAX_ANSWERS:
            self._answers.popitem(last=False)

    def lacks(self, url: str, now: int) -> bool:
        if url not in self._answers:
            return True
        self._answers.move_to_end(url)
        return self._answers[url][1] <= now

    def find(self, url: str) -> dict[str, Any] | None:
        """Whatever its age: `lacks` was asked before the batch was routed."""
        return self._answers[url][0] if url in self._answers else None


def url_builder(
    template: str, check: Callable[[str], Expression]
) -> tuple[Callable[..., str | None], list[Expression]]:
    """A function from the expressions' values to the URL, or to None. Raises ExpressionError.

    A value is always one quoted piece of the path or the query, so that a device cannot choose the
    host, climb the path or add a parameter.
    """
    if not _FIXED_HOST.match(template):
        raise ExpressionError(
            "the URL must start with http:// or https:// and a fixed host",
            "write it like https://host/path?id={id}",
        )
    try:
        pieces = list(Formatter().parse(template))
    except ValueError:
        remedy = "close each brace, and compute anything with '!' or ':' in an earlier feed"
        raise ExpressionError("the braces in the URL cannot be read", remedy) from None
    expressions = [check(text) for _, text, _, _ in pieces if text is not None]
    layouts = [layout or "" for _, text, layout, _ in pieces if text is not None]
    for expression, layout in zip(expressions, layouts, strict=True):
        if layout and not (
            re.fullmatch(r"\.\d{1,2}f", layout) and expression.type in ("int", "float")
        ):
            raise ExpressionError(
                f"the format {layout!r} cannot be used here", "round a number, as in {lat:.3f}"
            )
    pattern = "".join(
        quote(literal, _URL_PUNCTUATION) + "{}" * (text is not None) for literal, text, *_ in pieces
    )

    def build(*values: Any) -> str | None:
        texts = []
        for value, layout in zip(values, layouts, strict=True):
            text = format(value, layout) if layout and value is not None else key_text(value)
            if text is None or text in (".", ".."):
                return None
            texts.append(quote(text, safe=""))
        url = pattern.format(*texts)
        return url if len(url) <= MAX_URL_LENGTH else None

    return build, expressions
