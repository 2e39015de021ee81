"""What a sink has committed, which is later than what its receiver has seen."""

from agents.runtime.task import OFFSETS, OFFSETS_KEY
from agents.sinks.notices import ESCALATIONS_TABLE, NOTICE, NOTICE_PREFIX
from tests.support.topics import TopicReader, read_topic
from tests.support.waiting import wait_for

_NOTICES = ESCALATIONS_TABLE.encode() + b"/" + NOTICE_PREFIX


def wait_until_committed(servers, name, sink, topic="alerts"):
    """Until a sink has committed its delivery of all that its topic holds now.

    An at-least-once sink rightly repeats whatever it had not committed when it was killed,
    or when its receiver began to fail.
    """
    topic = f"{name}.{topic}"
    ends = {(topic, it.partition()): it.offset() + 1 for it in read_topic(servers, topic)}

    def is_committed():
        latest = {(it.partition(), it.key()): it.value() for it in state.records()}
        offsets = {}
        for (_, key), value in latest.items():
            if value and key == OFFSETS_KEY:
                offsets |= {(read, n): offset for read, n, offset in OFFSETS.decode(value)}
            elif value and key.startswith(_NOTICES):
                assert NOTICE.decode(value).sent, f"{key} is unsent"
        return all(offsets.get(partition, 0) >= end for partition, end in ends.items())

    with TopicReader(servers, f"{name}.sink-{sink}-state") as state:
        wait_for(is_committed, f"the sink {sink} to commit")
