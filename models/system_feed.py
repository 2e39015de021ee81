"""The built-in feed that carries Headwater's own health, one reading a heartbeat for each key."""

from models.readings import Meta, Reading
from models.shapes import Shape

SYSTEM = "system"

# A field that does not apply to a reading's kind is None.
SYSTEM_SHAPE: Shape = {
    "kind": "str",  # edge (keyed EDGE), source (keyed EDGE/SOURCE) or worker (keyed WORKER).
    "edge": "str",
    "source": "str",
    "worker": "str",
    # Sources.
    "listening": "bool",
    "rate": "float",  # Messages a second.
    # Edges.
    "spool_bytes": "int",
    "spool_percent": "float",
    "disk_free_bytes": "int",
    "clock_error_ms": "int",
    # Edges and workers.
    "memory_bytes": "int",
    # Workers. The last three are counted since the reading before.
    "lag": "int",
    "readings": "int",
    "late": "int",
    "dead": "int",
}


def system_reading(key: str, meta: Meta, **fields: object) -> Reading:
    return Reading(SYSTEM, key, meta.received, dict.fromkeys(SYSTEM_SHAPE) | fields, meta)
