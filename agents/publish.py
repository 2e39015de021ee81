"""Where rows, alerts and dead letters are written."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from agents.runtime.task import Task
from clients.kafka.outbox import RecordTooLarge
from models.outputs import Alert, Dead, Late, WindowRow, stable_id, to_json
from models.oversize import shortened_json
from models.topics import Topics
from rules.problems import TOO_LARGE, trouble_with

_KEY_BYTES = 2**14  # Room for a record's key and framing.


def room_in(task: Task, topic: str) -> int:
    """The size of the largest value that is sure to fit."""
    return task.destinations[topic].limit - _KEY_BYTES


def fitting_json(task: Task, output: Alert | WindowRow, *topics: str) -> bytes:
    """What is too large for these topics is sent all the same, with less in it."""
    shown, room = to_json(output), min(room_in(task, topic) for topic in topics)
    if len(shown) <= room:
        return shown
    what = "makes alerts or rows too large for Kafka, and their long values are cut short"
    task.reporter.note(trouble_with(output.rule, output.key, TOO_LARGE, what))
    return shortened_json(output, room)


def send_alert(task: Task, topics: Topics, alert: Alert) -> bytes:
    """Returns its JSON."""
    shown = fitting_json(task, alert, topics.alerts.name, topics.open_alerts.name)
    task.send(topics.alerts.name, alert.key.encode(), shown)
    if alert.state != "matched":
        task.send(
            topics.open_alerts.name, alert.id.encode(), shown if alert.state == "firing" else None
        )
    task.count(f"alerts/{alert.rule}")
    return shown


def send_open_alert(task: Task, topics: Topics, alert: Alert) -> None:
    """Bring an open alert up to date in the views, and in no sink."""
    task.send(topics.open_alerts.name, alert.id.encode(), to_json(alert))


def send_dead(task: Task, topics: Topics, letter: Dead) -> None:
    if len(shown := to_json(letter)) > (room := room_in(task, topics.dead.name)):
        shown = shortened_json(letter, room)
    task.send(topics.dead.name, letter.source.encode(), shown)
    task.count(f"dead/{letter.source}")


def send_outputs(
    task: Task,
    topics: Topics,
    outputs: Sequence[WindowRow | Alert | Late],
    copies: Mapping[str, str],
) -> None:
    """`copies` has the topic, by rule, that the user named for its rows and alerts."""
    windows, late = topics.windows.name, topics.late.name
    by_topic: defaultdict[str, list[tuple[str, bytes]]] = defaultdict(list)
    room = room_in(task, windows)
    for output in outputs:
        if isinstance(output, Late):
            by_topic[late].append((output.key, to_json(output)))
            continue
        if isinstance(output, Alert):
            shown = send_alert(task, topics, output)
        else:
            if len(shown := to_json(output)) > room:
                shown = fitting_json(task, output, windows)
            by_topic[windows].append((output.key, shown))
        if topic := copies.get(output.rule):
            by_topic[topic].append((output.key, shown))
    for (kind, rule), count in Counter([(type(each), each.rule) for each in outputs]).items():
        if kind is not Alert:
            task.count(f"{'late' if kind is Late else 'windows'}/{rule}", count)
    for topic, records in by_topic.items():
        # A topic that the user named may take less than ours do.
        room = room_in(task, topic)
        if fitting := [
            it for it in records if len(it[1]) <= room or _fits(task, topics, topic, *it)
        ]:
            task.send_keyed(topic, *zip(*fitting, strict=True))


def _fits(task: Task, topics: Topics, topic: str, key: str, shown: bytes) -> bool:
    """What does not is a dead letter."""
    try:
        task.destinations.check_size(topic, key.encode(), shown)
    except RecordTooLarge as error:
        send_dead(task, topics, refused_by(topic, error, shown))
        return False
    return True


def refused_by(topic: str, error: ValueError, shown: bytes) -> Dead:
    source = f"topic:{topic}"
    return Dead(source=source, reason=str(error), payload=shown, id=stable_id(source, shown))
