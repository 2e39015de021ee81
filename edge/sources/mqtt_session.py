"""What an MQTT broker promised to keep for us, and whether it has. Pure."""

from msgspec import Struct

from edge.sources.losses import SourceLoss
from models.times import format_duration


class GrantedSession(Struct, frozen=True):
    """A subscribed session, as its broker granted it. It is stored among the source's cursors."""

    broker: str
    client_id: str
    expiry_s: int | None = None  # Only where that is less than we asked for.
    qos: int = 1  # The lowest of its subscriptions.


def loss_between(
    before: GrantedSession | None, now: GrantedSession, session_present: bool
) -> SourceLoss | None:
    """What was lost between two connections. Before the first to a broker, it owed us nothing."""
    if before is None or before.broker != now.broker:
        return None
    if not session_present:
        cause, why, remedy = _why_gone(before, now)
    elif before.qos == 0:
        cause, why = "mqtt_qos", "the MQTT broker grants only QoS 0, and so queues nothing"
        remedy = "let the broker grant QoS 1"
    else:
        return None
    return SourceLoss(cause, f"lost whatever was published while it was away: {why}", remedy)


def _why_gone(before: GrantedSession, now: GrantedSession) -> tuple[str, str, str]:
    if before.client_id != now.client_id:
        why = f"it has left its MQTT session, {before.client_id!r}, for a new one"
        return "mqtt_client_id", why, "to read that session's queue, set `client_id` to its name"
    why = "the MQTT broker no longer had its session"
    remedy = "turn on the broker's persistence, and keep its session expiry above any outage"
    if before.expiry_s is not None:
        why += f", which it lets expire after {format_duration(before.expiry_s * 1000)}"
    return "mqtt_session", why, remedy
