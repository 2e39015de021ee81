"""What Kafka's refusals say: the permission that is missing, and where to find the whole list."""

from aiokafka.errors import (
    ClusterAuthorizationFailedError,
    GroupAuthorizationFailedError,
    TopicAuthorizationFailedError,
    TransactionalIdAuthorizationFailed,
)

SEE_THE_LIST = "`headwater topics` lists the topics and ACLs that are needed"

# With what aiokafka's own use of each takes.
_RESOURCES: dict[type[BaseException], tuple[str, str]] = {
    TopicAuthorizationFailedError: ("topic", "Read or Write"),
    GroupAuthorizationFailedError: ("group", "Read"),
    TransactionalIdAuthorizationFailed: ("transactional id", "Write"),
    ClusterAuthorizationFailedError: ("cluster", "IdempotentWrite"),
}


def forbidden(topic: str, operation: str) -> Exception:
    error: Exception = TopicAuthorizationFailedError(topic, operation)
    return error


def no_topic(topic: str) -> str:
    return f"Kafka has no topic {topic}; start a worker, or check `name`; {SEE_THE_LIST}"


def refusal_in(error: BaseException | None) -> BaseException | None:
    """The missing permission that it comes from, if any. aiokafka wraps some in other errors."""
    while error and type(error) not in _RESOURCES:
        error = error.__cause__
    return error


def _message(error: BaseException) -> str:
    kind, usual = _RESOURCES[type(error)]
    name, operation = (*error.args, usual)[:2] if error.args else ("", usual)
    names = ", ".join(sorted(name)) if isinstance(name, set) else name
    what = f"the {kind} {names}".rstrip()
    return f"this Kafka user lacks the permission {operation} on {what}; {SEE_THE_LIST}"


# They surface in logs, problems, pages and commands, and by default say only their class's name.
for _refusal in _RESOURCES:
    _refusal.__str__ = _message  # type: ignore[method-assign]
