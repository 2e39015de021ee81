"""Runs the files in `plugins:`, which register what they add through `app.plugin`."""

import importlib.util
import sys
import traceback
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING

from models.config.loader import LoadedConfig
from models.extensions import Extensions
from models.faults import ConfigError, Fault

if TYPE_CHECKING:
    from app.worker.faust_app import HeadwaterApp

# The config whose plugins are running, and what they have added so far.
loading: ContextVar[tuple[LoadedConfig, Extensions]] = ContextVar("loading")


def load_plugins(loaded: LoadedConfig) -> Extensions:
    extensions = Extensions()
    token = loading.set((loaded, extensions))
    try:
        for index, file in enumerate(loaded.config.plugins):
            _run(file, index)
    finally:
        loading.reset(token)
    return extensions


def faust_app(loaded: LoadedConfig, extensions: Extensions) -> "HeadwaterApp":
    """The one app of a config, whether a plugin or the worker asks for it first."""
    from app.worker.faust_app import HeadwaterApp

    if extensions.app is None:
        extensions.app = HeadwaterApp(loaded, extensions)
    app: HeadwaterApp = extensions.app
    return app


def _run(file: Path, index: int) -> None:
    # Prefixed, so that a plugin named site.py or app.py hides no other module.
    spec = importlib.util.spec_from_file_location(f"headwater_plugin_{file.stem}", file)
    if not file.exists():
        raise ConfigError(Fault(("plugins", index), f"{file} does not exist", "check the path"))
    if not file.is_file() or not spec or not spec.loader:
        raise ConfigError(
            Fault(("plugins", index), f"{file} is not a Python file", "check the path")
        )
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except ConfigError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == spec.origin]
        line = (lines[-1] if lines else getattr(error, "lineno", 0)) or 0
        problem = f"{type(error).__name__}: {error}"
        raise ConfigError(Fault((), problem, file=str(file), line=line)) from None
