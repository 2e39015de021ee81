"""The replacements of one sink, stored beside its records so that both change together."""

from collections.abc import Iterable, Iterator
from itertools import islice

from agents.sinks.replaced import Mark, Owner, Replacement, Stretch
from agents.sinks.sql_dialects import sink_dialect
from agents.sinks.sql_dialects.base import beside
from clients.sql import Database
from models.versioned import Codec

_REPLACEMENT: Codec[Replacement] = Codec("replacement", Replacement)
_AT_ONCE = 10_000
_RUN_FIELDS = {"target": "str", "sink": "str", "number": "int", "stored": "bytes"}
_RECORD_KEY = {"target": "str", "sink": "str", "input": "str", "label": "str", "number": "int"}
_RECORD_FIELDS = _RECORD_KEY | {"since": "int", "until": "int", "awaited": "int"}


class ReplacementLog:
    """Two tables: the replacements, and the records that they wrote which Kafka does not hold.

    A later replacement could not otherwise tell those records from another writer's.
    """

    def __init__(self, database: Database, target: str, owner: Owner) -> None:
        """`target` is the sink's table, whose schema these share."""
        self._database, self._dialect = database, sink_dialect(database, target)
        self._name = beside(target, "headwater_replacements")
        self._records_name = beside(target, "headwater_replaced")
        self._runs = database.quote_table(self._name)
        self._records = database.quote_table(self._records_name)
        self._whose = target, owner.sink
        self._marks = [database.mark(number) for number in range(1, 6)]
        self._ours = "target = {} AND sink = {}".format(*self._marks)

    def read(self, *, of_any_sink: bool = False) -> list[Replacement]:
        """Oldest first."""
        if not self._database.columns(self._name):
            return []
        query = f"SELECT * FROM {self._runs} WHERE target = {self._marks[0]} ORDER BY number"
        rows = self._database.query(query, self._whose[:1])
        chosen = (row for row in rows if of_any_sink or row["sink"] == self._whose[1])
        return [_REPLACEMENT.decode(row["stored"]) for row in chosen]

    def is_awaited(self, mark: Mark) -> bool:
        same = "input = {} AND label = {} AND number = {}".format(*self._marks[2:])
        query = f"SELECT 1 FROM {self._records} WHERE {self._ours} AND {same} AND awaited = 1"
        return bool(self._database.query(query, (*self._whose, *mark[:3])))

    def create(self) -> None:
        if not self._database.columns(self._records_name):
            self._dialect.create(self._records, _RECORD_FIELDS, list(_RECORD_KEY))
        if not self._database.columns(self._name):
            quote = self._database.quote
            self._dialect.create(self._runs, {quote(name): it for name, it in _RUN_FIELDS.items()})

    def take_marks(self, stretch: Stretch) -> Iterator[list[Mark]]:
        """Remove those in the stretch, and give them. Call it in a transaction."""
        within = "input = {} AND since < {} AND until > {}".format(*self._marks[2:])
        for input_ in stretch.inputs:
            chosen = f"FROM {self._records} WHERE {self._ours} AND {within}"
            parameters = (*self._whose, input_, stretch.end, stretch.start)
            query = f"SELECT input, label, number, since, until {chosen}"
            for rows in self._database.stream(query, parameters, _AT_ONCE):
                yield [Mark(*row) for row in rows]
            self._database.execute(f"DELETE {chosen}", parameters)

    def add(self, replacement: Replacement, unstored: Iterable[tuple[Mark, bool]]) -> None:
        """With the records that Kafka does not hold, and whether the workers may yet make each."""
        database = self._database
        kept = [each for each in self.read() if not replacement.stretch.contains(each.stretch)]
        database.execute(f"DELETE FROM {self._runs} WHERE {self._ours}", self._whose)
        runs = enumerate(map(_REPLACEMENT.encode, [*kept, replacement]))
        database.insert(self._runs, [(*self._whose, *run) for run in runs], len(_RUN_FIELDS))
        rows = ((*self._whose, *mark, int(is_awaited)) for mark, is_awaited in unstored)
        while some := list(islice(rows, _AT_ONCE)):
            database.insert(self._records, some, len(_RECORD_FIELDS), self._dialect.if_absent)
