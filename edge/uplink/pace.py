"""How large a shipment may be, and how long it may take. Pure."""

_SMALLEST_BYTES, _LARGEST_BYTES = 8 * 2**10, 256 * 2**10
_SHORTEST_WAIT_S, LONGEST_WAIT_S = 20, 640
_USUAL_S = 5.0


class Pace:
    """Fits shipments to the link: each should take a second or two, and none time out."""

    def __init__(self) -> None:
        self.shipment_bytes = 4 * _SMALLEST_BYTES
        self.patience_s = _SHORTEST_WAIT_S
        self.usual_s = _USUAL_S  # Longer than this is worth a word.

    def crossed(self, size: int, seconds: float) -> None:
        self.usual_s = max(_USUAL_S, 3 * seconds)
        if seconds > 4:
            self.shipment_bytes = max(_SMALLEST_BYTES, self.shipment_bytes // 2)
        elif seconds < 2 and size > self.shipment_bytes // 3:
            self.shipment_bytes = min(_LARGEST_BYTES, self.shipment_bytes * 2)
        if seconds < self.patience_s / 8:
            self.patience_s = max(_SHORTEST_WAIT_S, self.patience_s // 2)

    def timed_out(self) -> None:
        """A part cannot be made smaller, so it must be given longer."""
        self.shipment_bytes = _SMALLEST_BYTES
        self.patience_s = min(LONGEST_WAIT_S, self.patience_s * 2)

    def turned_away(self) -> None:
        """The other side may have room for a smaller one."""
        self.shipment_bytes = max(_SMALLEST_BYTES, self.shipment_bytes // 2)
