"""The records of NAME.configs: what the workers ran, and since when."""

from typing import Any

from msgspec import Struct

from models.versioned import Codec


class Deployment(Struct):
    """Written each time that the workers' config differs from the last one here."""

    time: int
    fingerprint: str
    # As in the file, with no variable filled in. Sources and sinks, where secrets are, stay out.
    rules: dict[str, Any]
    schedules: dict[str, Any]
    # When each stage that starts from "now" was first configured.
    stages_since: dict[str, int]


DEPLOYMENT: Codec[Deployment] = Codec("deployment", Deployment)
