"""What a kind of rule supplies. `base.Runner` decides when each is called."""

from msgspec.structs import replace

from models.expressions import Names
from models.readings import Reading
from rules.runners.takes import Inline
from rules.state import FOREVER, KeyState


class Behaviour:
    """The hooks that each kind of rule implements, for a reading and for the passing of time."""

    def apply(self, state: KeyState, reading: Reading) -> None:
        """Take a reading that is in order. The deadlines before it have passed."""
        raise NotImplementedError

    def quick(self, state: KeyState, reading: Reading) -> None:
        """As `apply`, before `quick_until`. It must lower that if it brings a deadline nearer."""
        self.apply(state, reading)
        state.quick_until = min(state.quick_until, self.deadline(state))

    def inline(self, names: Names) -> Inline:
        """The source that mostly makes `quick` needless."""
        return Inline()

    def inline_older(self, names: Names) -> list[str]:
        """Any further branch, for a reading that is not in order."""
        return []

    def apply_replaced(self, state: KeyState, reading: Reading, clock: int) -> None:
        """Take a reading whose time is that of its receipt, when the key's clock shows `clock`."""
        self.apply(state, reading)

    def apply_superseded(self, state: KeyState, reading: Reading) -> bool:
        """Take an older reading from an edge that the device has left. False if it is late."""
        self.apply(state, replace(reading, time=state.watermark))
        return True

    def true_again(self, state: KeyState, time: int) -> None:
        """A true stamp has come after replaced ones."""

    def deadline(self, state: KeyState) -> int:
        """The first time on the key's clock at which something happens."""
        return FOREVER

    def quick_until(self, state: KeyState) -> int:
        return self.deadline(state)

    def advance(self, state: KeyState, clock: int) -> None:
        """A stamp has reached this time."""

    def idle(self, state: KeyState, clock: int) -> None:
        """Listening time has."""
        self.advance(state, clock)

    def finish_key(self, state: KeyState, until: int) -> None:
        self.idle(state, until + 1)

    def begin(self, state: KeyState, reading: Reading) -> None:
        """A key is new, and is about to be given this reading."""

    def follow(self, state: KeyState, old: KeyState) -> None:
        """Suit a rebuilt state to what the rule had sent before it was edited."""

    def restored(self, state: KeyState) -> None:
        """Suit the state to the rule as it now is."""
