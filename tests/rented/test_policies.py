"""Topics on clusters that cap, forbid or ignore settings, as the services' manuals say they do."""

from types import SimpleNamespace

import pytest
from aiokafka import errors

from clients.kafka import topic_settings
from clients.kafka.creation import create_topics
from clients.kafka.topic_settings import mend_settings
from models.config import Config
from models.faults import UserError
from models.topics import Topics

MIB = 2**20
LIMIT, POLICY = "max.message.bytes", "cleanup.policy"
DEFAULTS = {
    LIMIT: "1048588",
    POLICY: "delete",
    "retention.ms": "604800000",
    "message.timestamp.type": "CreateTime",
    "min.compaction.lag.ms": "0",
    "min.insync.replicas": "2",
    "unclean.leader.election.enable": "false",
}


class Service:
    """An admin client of three brokers, which takes whatever it is given."""

    refusal = errors.PolicyViolationError

    def __init__(self):
        self.topics, self.changes = {}, 0
        self._client = SimpleNamespace(get_random_node=lambda: 0)

    def refuses(self, name, value, now=None):
        """`now` has the settings of a topic that exists."""
        return False

    def stores(self, name, value):
        return value

    async def create_topics(self, topics, timeout_ms, validate_only):
        answers = []
        for it in topics:
            bad = [name for name, value in it.topic_configs.items() if self.refuses(name, value)]
            bad += ["the replication factor"] * (it.replication_factor != 3)
            answers.append((it.name, self.refusal.errno * bool(bad), f"not {', '.join(bad)}"))
            if not (bad or validate_only):
                stored = {name: self.stores(name, v) for name, v in it.topic_configs.items()}
                self.topics[it.name] = {name: value for name, value in stored.items() if value}
        return SimpleNamespace(topic_errors=answers)

    async def _send_request(self, request):
        _, topic, [(name, _, value)] = request.prepare({44: (0, 0)}).resources[0]
        self.changes += 1
        if self.refuses(name, value, DEFAULTS | self.topics[topic]):
            return SimpleNamespace(resources=[(self.refusal.errno, "no")])
        if stored := self.stores(name, value):
            self.topics[topic][name] = stored
        return SimpleNamespace(resources=[(0, None)])

    async def describe_configs(self, asked):
        def entries(own):
            return [(k, v, False, 1 if k in own else 5) for k, v in (DEFAULTS | own).items()]

        found = [(0, None, 2, it.name, entries(self.topics.get(it.name, {}))) for it in asked]
        return [SimpleNamespace(resources=found)]

    async def describe_cluster(self):
        return {"brokers": [0, 1, 2]}

    async def describe_topics(self):
        return [{"topic": name, "partitions": [{"replicas": [0, 1, 2]}]} for name in self.topics]


class Confluent(Service):
    def refuses(self, name, value, now=None):
        is_leap = now and (name, value, now[POLICY]) == (POLICY, "compact,delete", "delete")
        return is_leap or (name == LIMIT and int(value) > 8 * MIB)

    def stores(self, name, value):
        return None if name == "min.cleanable.dirty.ratio" else value


class Serverless(Service):
    refusal = errors.InvalidConfigurationError

    def refuses(self, name, value, now=None):
        if name == LIMIT:
            return int(value) > 8 * MIB
        return name not in ("retention.ms", "message.timestamp.type", None if now else POLICY)


class Strict(Service):
    def refuses(self, name, value, now=None):
        return name.startswith("segment.") or (name == LIMIT and int(value) > 2 * MIB + 12)


class Clamping(Service):
    def stores(self, name, value):
        if name == LIMIT:
            return str(min(int(value), 20 * MIB))
        return None if name == "min.compaction.lag.ms" else value


class Locked(Service):
    refusal = errors.TopicAuthorizationFailedError

    def refuses(self, name, value, now=None):
        return True


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(topic_settings, "_BRIEFLY_S", 0)
    monkeypatch.setattr(topic_settings, "_SETTLE_S", 0)


async def prepare(service, **kafka):
    config = Config.model_validate({"name": "n", "kafka": kafka})
    topics = Topics(config).own()
    if missing := [it for it in topics if it.name not in service.topics]:
        await create_topics(service, config.kafka, missing)
    await mend_settings(service, config.kafka, topics)
    return topics


def by_hand(service, **others):
    for it in Topics(Config.model_validate({"name": "n"})).own():
        service.topics[it.name] = it.essential_settings | others.get(it.name[2:], {})
    return service


@pytest.mark.parametrize(
    ("kind", "mib"), [(Service, 64), (Confluent, 8), (Serverless, 8), (Strict, 2), (Clamping, 20)]
)
async def test_topics_are_made_with_all_that_the_cluster_allows(kind, mib):
    for topic in await prepare(service := kind()):
        wanted = topic.settings | {LIMIT: str(mib * MIB), "min.insync.replicas": "2"}
        allowed = {k: v for k, v in wanted.items() if not service.refuses(k, v)}
        kept = {name: value for name, value in allowed.items() if service.stores(name, value)}
        assert topic.essential_settings.items() <= kept.items()
        assert kept.items() <= service.topics[topic.name].items()


async def test_what_nobody_may_set_is_told_and_does_not_stop_the_work(caplog):
    await prepare(Serverless())
    assert "n.reference has min.compaction.lag.ms=0, not 7200000" in caplog.text


async def test_topics_of_kafkas_default_size_will_do_and_a_refusal_is_not_asked_for_again():
    await prepare(service := by_hand(Locked()))
    assert service.changes == 2  # The limit once, and the compaction lag.


async def test_a_policy_is_mended_by_the_steps_that_the_cluster_allows():
    await prepare(service := by_hand(Confluent(), devices={POLICY: "delete"}))
    assert service.topics["n.devices"][POLICY] == "compact,delete"
    assert service.topics["n.raw"][LIMIT] == str(8 * MIB)


@pytest.mark.parametrize(
    ("kind", "found", "remedy"),
    [
        (Serverless, {POLICY: "delete"}, "cleanup.policy=compact"),
        (Locked, {LIMIT: "500000"}, "max.message.bytes=1000000"),
        (Locked, {"min.insync.replicas": "1"}, "min.insync.replicas=2"),
    ],
)
async def test_a_setting_that_could_lose_records_is_refused_by_name(kind, found, remedy):
    with pytest.raises(UserError, match=f"n.actions has .* set {remedy} .*`headwater topics`"):
        await prepare(by_hand(kind(), actions=found))


async def test_what_the_config_asks_for_is_never_quietly_lowered():
    with pytest.raises(UserError, match=r"not the replication factor; suit .*kafka\.replication"):
        await prepare(Confluent(), replication=1)
    brief = Service()
    brief.refuses = lambda name, value, now=None: name == "retention.ms"
    with pytest.raises(UserError, match=r"not retention\.ms; suit kafka\.retention"):
        await prepare(brief)
