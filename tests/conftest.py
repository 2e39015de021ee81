"""Fixtures for the real servers, and the rules of a test run."""

import os
import textwrap
import uuid
from contextlib import ExitStack, closing

import hypothesis
import pytest

from app.demo.local.kafka import Broker
from app.demo.local.ports import LOOPBACK, free_port
from tests.sinks.receiver import Receiver
from tests.support.file_servers import Bucket, Minio, Sshd
from tests.support.mysql import Mysql, MysqlClient
from tests.support.needs import needs, sample
from tests.support.processes import Processes, write_yaml
from tests.support.proxy import KafkaProxy, Proxy
from tests.support.scheduling import HeavyFilesInTurn
from tests.support.servers import Mosquitto, Postgres
from tests.support.topics import TopicReader, delete_topics


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that would be skipped")


def pytest_configure(config):
    config.addinivalue_line("markers", "chaos: a full-length run, left out unless -m asks for it")
    # No test, nor any process that one starts, may look for a cloud's or a developer's keys.
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    os.environ["AWS_CONFIG_FILE"] = os.environ["AWS_SHARED_CREDENTIALS_FILE"] = os.devnull
    config.option.markexpr = config.option.markexpr or "not chaos"
    hypothesis.settings.register_profile(
        "untimed", deadline=None, suppress_health_check=[hypothesis.HealthCheck.too_slow]
    )
    hypothesis.settings.load_profile("untimed")


def pytest_xdist_make_scheduler(config, log):
    return HeavyFilesInTurn(config, log) if config.option.dist == "loadfile" else None


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _refuse_skip((yield), collector.config)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = _refuse_skip((yield), item.config)
    if report.failed:
        for value in getattr(item, "funcargs", {}).values():
            if isinstance(processes := getattr(value, "processes", value), Processes):
                report.sections.extend(processes.logs().items())
    return report


def _refuse_skip(report, config):
    if report.skipped and config.option.no_skips and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"no skips allowed. {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """A broker's address. Set HEADWATER_TEST_KAFKA to use one that is already running."""
    if address := os.environ.get("HEADWATER_TEST_KAFKA"):
        yield address
        return
    broker = Broker(tmp_path_factory.mktemp("kafka"), sync=False, heap="1g").start()
    yield broker.address
    broker.kill()


@pytest.fixture
def own_kafka(tmp_path):
    """A Broker for this test alone, to stop, kill and start again."""
    broker = Broker(tmp_path / "kafka").start()
    yield broker
    broker.kill()


@pytest.fixture
def name(kafka):
    """A fresh prefix. Topics that start with it are deleted afterwards."""
    prefix = f"t{uuid.uuid4().hex[:10]}"
    yield prefix
    delete_topics(kafka, prefix)


@pytest.fixture
def follow(kafka):
    """`follow(topic)` gives a TopicReader."""
    with ExitStack() as readers:
        yield lambda topic, servers=kafka: readers.enter_context(TopicReader(servers, topic))


@pytest.fixture
def proxy():
    """`proxy(address or port)` gives a Proxy to it."""
    with ExitStack() as links:
        yield lambda target: links.enter_context(Proxy(target))


@pytest.fixture
def kafka_link(kafka):
    """Give its `address` to one process as kafka.servers, then cut, stall and mend it."""
    with KafkaProxy(kafka) as link:
        yield link


@pytest.fixture
def mosquitto(tmp_path):
    broker = Mosquitto(tmp_path / "mosquitto").start()
    yield broker
    broker.stop()


@pytest.fixture(scope="session")
def postgres_server():
    server = Postgres()
    yield server.start()
    server.remove()


@pytest.fixture
def postgres(postgres_server):
    """The URL of an empty database."""
    import psycopg

    database = f"t{uuid.uuid4().hex[:10]}"
    with psycopg.connect(postgres_server.url(), autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {database}")
    return postgres_server.url(database)


@pytest.fixture(scope="session")
def mysql_server(tmp_path_factory):
    server = Mysql(tmp_path_factory.mktemp("mysql"))
    yield server.start()
    server.stop()


@pytest.fixture
def mysql(mysql_server):
    """The URL of an empty database."""
    database = f"t{uuid.uuid4().hex[:10]}"
    with MysqlClient(mysql_server.url()) as client:
        client.execute(f"CREATE DATABASE {database}")
    return mysql_server.url(database)


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    server = Minio(tmp_path_factory.mktemp("minio"))
    yield server.start()
    server.stop()


@pytest.fixture
def bucket(minio):
    return Bucket(minio)


@pytest.fixture(scope="session")
def sshd(tmp_path_factory):
    server = Sshd(tmp_path_factory.mktemp("sshd"))
    yield server.start()
    server.stop()


@pytest.fixture(scope="session")
def samples():
    return sample()


@pytest.fixture(scope="session")
def chromium():
    return needs("chromium")


@pytest.fixture
def web():
    """The address at which `write_config` has the worker listen."""
    return f"{LOOPBACK}:{free_port()}"


@pytest.fixture
def write_config(tmp_path, kafka, name, web):
    """Writes YAML text or a dict to a file, with this test's name, Kafka and web address."""
    defaults = {"name": name, "kafka": {"servers": kafka, "partitions": 2}, "web": {"listen": web}}

    def write(content, file="headwater.yaml"):
        content = textwrap.dedent(content) if isinstance(content, str) else content
        return write_yaml(tmp_path / file, content, defaults)

    return write


@pytest.fixture
def processes(request, tmp_path):
    """Starts processes, shows their logs if the test fails, and kills them at its end."""
    if "name" in request.fixturenames:
        request.getfixturevalue("name")  # So that its topics are deleted after they have ended.
    with Processes(tmp_path) as started:
        yield started


@pytest.fixture
def receiver():
    with closing(Receiver()) as started:
        yield started
