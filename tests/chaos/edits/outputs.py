"""The plant's topics and sinks, read without Headwater's code, beside what they should hold."""

import json
from collections import Counter, defaultdict

import psycopg
from psycopg.rows import dict_row

from tests.chaos.edits.oracle import COMPUTE, Change, Row, difference
from tests.chaos.edits.plant import SITES
from tests.support.fleet import epoch_ms

_KEYS = sorted({*SITES, *SITES.values()})


class Outputs:
    def __init__(self, plant, follow):
        self._plant, self._follow = plant, follow
        self.follow_anew()

    def follow_anew(self):
        """A reader keeps to the partitions that it began with."""
        topics = ("alerts", "windows", "late", "dead", "configs")
        self._topics = {topic: self._follow(f"{self._plant.name}.{topic}") for topic in topics}

    def deployments(self):
        return len(self._topics["configs"].records())

    def alerts(self):
        return self._objects("alerts")

    def differences(self, samples):
        """Words for each thing that is wrong."""
        design, alerts, rows = self._plant.design, self.alerts(), self._objects("windows")
        found = {"incidents": _broken_incidents(alerts), "silence": self._silence(alerts)}
        for it in design.rules:
            own = [each for each in alerts + rows if each["rule"] in it.names]
            for key in sorted({*_KEYS, *(each["key"] for each in own)}):
                outputs = [_output(each) for each in own if each["key"] == key]
                found[f"{it.name} of {key}"] = difference(it.editions, samples, key, outputs)
        ours = {name for it in (*design.rules, design.quiet) for name in it.names}
        found["other alerts"] = [it for it in alerts if it["rule"] not in {*ours, "config_refused"}]
        found["rows sent twice"] = [
            id_ for id_, n in Counter(it["id"] for it in rows).items() if n > 1
        ]
        found["revised or partial"] = [it for it in rows if it["revision"] or it.get("partial")]
        found |= {topic: self._objects(topic) for topic in ("late", "dead")}
        for sink in design.sinks:
            if not sink.takes:
                found[sink.name] = self._hook(sink, alerts)
            elif sink.takes is design.fridge:
                held = ((it["key"], it["site"], it["time"], it["temp"]) for it in self._held(sink))
                found[sink.name] = _lost_and_extra(samples, held)
            else:
                held = ((it["key"], _row(it, it)) for it in self._held(sink))
                found[sink.name] = _lost_and_extra(_rows_due(sink, rows, samples), held)
        return {what: str(wrong)[:900] for what, wrong in found.items() if wrong}

    def _objects(self, topic):
        """In the order of writing, since a key moves to another partition when they grow."""
        records = sorted(self._topics[topic].records(), key=lambda record: record.timestamp())
        return [json.loads(record.value()) for record in records]

    def _silence(self, alerts):
        own = [
            (it["key"], it["state"])
            for it in alerts
            if it["rule"] in self._plant.design.quiet.names
        ]
        return _lost_and_extra([(id_, "firing") for id_ in self._plant.silent], own)

    def _hook(self, sink, alerts):
        """It may be told twice. One that was added is told of what was open at some moment then."""
        requests = self._plant.receiver.accepted(f"/in/{sink.names[0]}/")
        told = {it.headers["Idempotency-Key"]: _unnamed(it.json) for it in requests}
        before, after = ({_event(it) for it in each} for each in sink.known_alerts or ((), ()))
        every = {_event(it): _unnamed(it) for it in alerts}
        over = {it["id"] for it in alerts if _event(it) in before and it["state"] == "resolved"}
        maybe = {it["id"] for it in alerts if _event(it) in after and it["state"] == "resolved"}
        unknown = maybe - {it["id"] for it in told.values()}
        due = {event: it for event, it in every.items() if it["id"] not in over | unknown}
        return _lost_and_extra(map(str, due.items()), map(str, told.items()))

    def _held(self, sink):
        if sink.settings["type"] == "files":
            files = (self._plant.folder / sink.settings["path"]).glob("dt=*/*.jsonl")
            lines = (json.loads(line) for file in files for line in file.read_text().splitlines())
            records = [(it.get("data") or it["values"]) | it for it in lines]
        else:
            with psycopg.connect(self._plant.postgres, row_factory=dict_row) as database:
                table = sink.settings["table"]
                exists = database.execute("SELECT to_regclass(%s) AS it", [table]).fetchone()["it"]
                records = database.execute(f"SELECT * FROM {table}").fetchall() if exists else []
        return [it | {"time": _ms(it.get("time") or it["end"])} for it in records]


def _ms(time):
    return epoch_ms(time if isinstance(time, str) else time.isoformat())


def _row(shown, values):
    computed = sorted((name, values[name]) for name in COMPUTE if values.get(name) is not None)
    return Row(_ms(shown["start"]), _ms(shown["end"]), tuple(computed))


def _output(shown):
    if shown["type"] == "window":
        return _row(shown, shown["values"])
    return Change(shown["state"], shown.get("reason") or _ms(shown["time"]))


def _event(alert):
    return f"{alert['id']}-{alert['state']}"


def _unnamed(alert):
    """A sink is given the rule's present name."""
    return {name: alert[name] for name in ("id", "key", "state", "time")}


def _broken_incidents(alerts):
    """Each id fires once, and a resolution has the id of its key's open incident."""
    states = defaultdict(list)
    for alert in alerts:
        states[alert["id"]].append((alert["key"], alert["state"]))
    return {
        id_: each
        for id_, each in states.items()
        if each != [(each[0][0], state) for state in ("firing", "resolved")[: len(each)]]
    }


def _rows_due(sink, rows, samples):
    due = [(it["key"], _output(it)) for it in rows if it["rule"] in sink.takes.names]
    for start, end, rule in sink.replaced:
        due = [(key, row) for key, row in due if row.end <= start or row.start >= end]
        for key in _KEYS:
            own = [sample for sample in samples if getattr(sample, rule.by) == key]
            due += [(key, row) for row in rule.rows(own) if row.end > start and row.start < end]
    return due


def _lost_and_extra(due, held):
    due, held = Counter(due), Counter(held)
    lost, extra = list((due - held).elements()), list((held - due).elements())
    return due != held and f"{len(lost)} lost: {lost[:3]}; {len(extra)} extra: {extra[:3]}"
