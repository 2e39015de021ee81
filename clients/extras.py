"""Optional drivers, which an edge does not install."""

import importlib
import importlib.util
from typing import Any

from models.faults import UserError


def require_installed(module: str, extra: str) -> None:
    """As `require`, without the cost of importing it."""
    if importlib.util.find_spec(module) is None:
        require(module, extra)


def require(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise UserError(
            f"this needs {module.partition('.')[0]}, from the extra {extra!r}; "
            f"in Headwater's checkout, run: pip install '.[{extra}]'"
        ) from None
