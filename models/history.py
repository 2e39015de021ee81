"""The records of NAME.configs: what the workers ran, and since when."""

from typing import Any

from msgspec import Struct

from models.versioned import Codec


class Deployment(Struct):
    """A record of the rules that the workers began to run at some time.

    One is written each time that the workers' config differs from the last one here.
    """

    time: int
    fingerprint: str
    # As in the file, with no variable filled in. Sources and sinks, where secrets are, stay out.
    rules: dict[str, Any]
    schedules: dict[str, Any]
    # When each stage that starts from "now" was first configured.
    stages_since: dict[str, int]


DEPLOYMENT: Codec[Deployment] = Codec("deployment", Deployment)
