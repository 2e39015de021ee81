"""The Faust app, the command line, the web views, the local stack and the simulator."""

from typing import Any

from app.plugin_loading.shadowing import refuse_shadows

refuse_shadows()


def __getattr__(name: str) -> Any:
    """`faust -A app` asks for `app.app`. Nothing else that imports this package loads Faust."""
    if name != "app":
        raise AttributeError(name)
    from app.worker import faust_commands  # noqa: F401
    from app.worker.assembly import app_from_environment

    globals()["app"] = created = app_from_environment()
    return created
