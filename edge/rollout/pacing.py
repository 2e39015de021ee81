"""When to ask the config's server, so that polls fit a metered link and are spread out. Pure."""

import random

_BYTES_A_SECOND = 2_850_000 / 86_400
# Under the minute for which most servers and balancers keep an idle connection.
_USUAL_S = 45.0
_SETTLE_S = 2.0
_CONFIGS_SHARE = 0.7  # Of the bytes, where there are files to ask for too.


class PollPace:
    """The pauses between polls. Unless an interval is given, they stretch to stay in budget."""

    def __init__(self, every_s: float | None = None) -> None:
        self._is_fixed = every_s is not None
        self.every_s = every_s or _USUAL_S
        self.settle_s = min(self.every_s, _SETTLE_S)  # Before a second look at what has changed.
        self._config_bytes = 0
        self._files = 0

    def first_s(self) -> float:
        """A fleet that gets its power back at once does not ask at once."""
        return random.uniform(0, self.every_s)

    def polled(self, config_bytes: int, files: int) -> None:
        """Say what it cost to learn that the config is unchanged, and how many files it names."""
        self._config_bytes, self._files = config_bytes, files

    @property
    def mean_s(self) -> float:
        rate = _BYTES_A_SECOND * (_CONFIGS_SHARE if self._files else 1)
        return self.every_s if self._is_fixed else max(self.every_s, self._config_bytes / rate)

    def next_s(self) -> float:
        return self.mean_s * random.uniform(0.85, 1.15)

    def rest_s(self, file_bytes: int) -> float:
        """How long to leave one of the files alone, if it cost so much to find it unchanged."""
        spare = _BYTES_A_SECOND - self._config_bytes / self.mean_s
        return 0 if self._is_fixed else file_bytes * self._files / max(spare, 1)
