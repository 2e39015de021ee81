"""NiFi's FlowFile Stream v3: files with attributes, back to back."""

from collections.abc import Iterator, Mapping

from feeds.formats.base import Undecodable

MAGIC = b"NiFiFF3"
MEDIA_TYPE = "application/flowfile-v3"
MAX_ATTRIBUTES = 10_000
_LONG = 0xFFFF  # In place of a length of two bytes: one of four follows.


def pack(attributes: Mapping[str, str], content: bytes) -> bytes:
    """One FlowFile. Join several to make a package."""
    if not attributes:
        raise ValueError("NiFi refuses a FlowFile with no attributes")
    texts = [text.encode() for pair in attributes.items() for text in pair]
    head = [MAGIC, _length(len(attributes)), *(_length(len(text)) + text for text in texts)]
    return b"".join([*head, len(content).to_bytes(8), content])


def _length(length: int) -> bytes:
    return length.to_bytes(2) if length < _LONG else _LONG.to_bytes(2) + length.to_bytes(4)


def unpack(package: bytes) -> Iterator[tuple[dict[str, str], bytes]]:
    """Each file's attributes and content. Raises Undecodable where the damage starts."""
    position = 0

    def take(size: int) -> bytes:
        nonlocal position
        if size > len(package) - position:
            raise Undecodable(f"the FlowFile package is cut short at byte {len(package)}")
        position += size
        return package[position - size : position]

    def length() -> int:
        short = int.from_bytes(take(2))
        return int.from_bytes(take(4)) if short == _LONG else short

    def text() -> str:
        return take(length()).decode(errors="replace")

    # A newline after the last file is an editor's or a shell's doing.
    while len(package) - position > 2 or package[position:].strip():
        if not package.startswith(MAGIC, position):
            raise Undecodable(f"no FlowFile v3 starts at byte {position} of the package")
        take(len(MAGIC))
        if (count := length()) > MAX_ATTRIBUTES:
            raise Undecodable(f"a FlowFile has over {MAX_ATTRIBUTES:,} attributes")
        attributes = {text(): text() for _ in range(count)}
        yield attributes, take(int.from_bytes(take(8)))
