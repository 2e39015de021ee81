"""Optional drivers, which an edge does not install."""

import importlib
import importlib.util
from typing import Any

from models.faults import UserError

INSTALL = "pip install"  # In each message about a missing extra.


def require_installed(module: str, extra: str) -> None:
    """As `require`, without the cost of importing it."""
    package = module.partition(".")[0]
    if not (importlib.util.find_spec(package) and importlib.util.find_spec(module)):
        require(module, extra)


def require(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        library = module.removeprefix("google.").partition(".")[0]
        raise UserError(
            f"this needs {library}, from the extra {extra!r}; "
            f"in Headwater's checkout, run: {INSTALL} '.[{extra}]'"
        ) from None
