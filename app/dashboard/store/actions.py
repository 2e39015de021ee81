"""What people and sinks have done about alerts: the actions that stand, and the journal of all."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from aiokafka import TopicPartition

from app.dashboard.store.follower import StoreTable, ViewStore
from clients.actions import apply_record
from models.actions import Ack, Action, Actions, Mute, renamed
from models.inhibition import FOREVER
from models.journal import ENTRY, Acted, Entry, Withdrawn, subject_of
from models.kafka_record import KafkaRecord
from models.versioned import UnreadableRecord


class ActionSpan(NamedTuple):
    """The time for which an action stood: until it ran out, was replaced or was withdrawn."""

    action: Action
    began: int
    ended: int
    withdrawal: Withdrawn | None


class ActionSpans:
    """Every acknowledgement and mute that there has been, by what it is for. Pure."""

    def __init__(self, changes: Iterable[Acted | Withdrawn], rules: Mapping[str, str]) -> None:
        """`rules` has today's name for each former name of a rule."""
        by_id: defaultdict[str, dict[object, ActionSpan]] = defaultdict(dict)
        for change in sorted(changes, key=lambda it: (it.action.time, isinstance(it, Withdrawn))):
            it = renamed(change.action, rules)
            withdrawal = change if isinstance(change, Withdrawn) else None
            began = max(it.time, getattr(it, "start", None) or 0)
            ended = min(it.until or FOREVER, withdrawal.time if withdrawal else FOREVER)
            by_id[it.id][it.time, it.by] = ActionSpan(it, began, ended, withdrawal)
        self._by_scope: defaultdict[object, list[ActionSpan]] = defaultdict(list)
        for its in by_id.values():
            replaced = [span.action.time for span in its.values()][1:]
            for span, end in zip(its.values(), [*replaced, FOREVER], strict=True):
                self._by_scope[_scope(span.action)].append(
                    span._replace(ended=min(span.ended, end))
                )

    def of(
        self, id_: str, rule: str, key: str, labels: Mapping[str, Any] | None, life: tuple[int, int]
    ) -> list[ActionSpan]:
        """An incident's acknowledgements, and the mutes that covered a moment of its life."""
        get, (start, end) = self._by_scope.get, life
        mutes = [
            span
            for scope in ((rule, key), (None, key), (rule, None), (None, None))
            for span in get(scope, ())
            if span.began <= end
            and span.ended > max(start, span.began)
            and isinstance(span.action, Mute)
            and span.action.covers(rule, key, labels)
        ]
        return sorted([*get(id_, ()), *mutes], key=lambda span: span.began)


def _scope(action: Action) -> object:
    if isinstance(action, Ack):
        return action.alert
    return action.rule, None if action.wildcard else action.key


class ActionTable(StoreTable):
    """The table of NAME.actions and NAME.journal.

    What sinks did is decoded again when it is asked for.
    """

    may_lack_topics = True

    def __init__(self, store: ViewStore) -> None:
        super().__init__(store, store.topics.actions, store.topics.journal)
        self._renamed, self._journal = store.identities.renamed["rule"], store.topics.journal.name
        self.actions = Actions(self._renamed)
        self._of_people: dict[bytes, Acted | Withdrawn] = {}
        self._of_sinks: defaultdict[str, dict[bytes, bytes]] = defaultdict(dict)
        self._spans: ActionSpans | None = None

    @property
    def spans(self) -> ActionSpans:
        """Release 0.1.0 kept no journal, so its actions are known only while they stand."""
        if self._spans is None:
            changes = [*map(Acted, self.actions), *self._of_people.values()]
            self._spans = ActionSpans(changes, self._renamed)
        return self._spans

    def of_sinks(self, alert_id: str) -> Iterator[Entry]:
        return map(ENTRY.decode, self._of_sinks.get(alert_id, {}).values())

    def take(self, tp: TopicPartition, records: Sequence[KafkaRecord]) -> None:
        for record in records:
            if tp.topic != self._journal:
                apply_record(self.actions, record.key, record.value)
                self._spans = None
            elif record.value:
                with suppress(UnreadableRecord):
                    self._add(record.key or b"", record.value)
            else:
                self._delete(record.key or b"")

    def _add(self, key: bytes, stored: bytes) -> None:
        if isinstance(entry := ENTRY.decode(stored), Acted | Withdrawn):
            self._of_people[key], self._spans = entry, None
        else:
            self._of_sinks[subject_of(key)][key] = stored

    def _delete(self, key: bytes) -> None:
        if self._of_people.pop(key, None):
            self._spans = None
        (its := self._of_sinks[subject := subject_of(key)]).pop(key, None)
        if not its:
            del self._of_sinks[subject]
