import logging

import pytest

from clients.logs import configure_logs
from models.faults import UserError
from tests.sinks.making import Rig, alert
from tests.sinks.receiver import Receiver


@pytest.fixture
def debug_log(tmp_path, monkeypatch):
    level = logging.root.level
    monkeypatch.setattr(logging.root, "handlers", [])
    configure_logs("debug", tmp_path / "log")
    [handler] = logging.root.handlers
    yield tmp_path / "log"
    handler.close()
    logging.root.setLevel(level)


async def test_the_debug_log_holds_no_webhook_token(debug_log):
    receiver = Receiver()
    try:
        url = f"json://{receiver.address}/hunter2"
        await Rig({"type": "notify", "from": "alerts", "url": url}).send([alert()])
    finally:
        receiver.close()
    logging.getLogger("headwater").debug("sent to %d", len(receiver.requests))
    assert "sent to 1" in debug_log.read_text()
    assert "hunter2" not in debug_log.read_text()


def test_the_debug_log_holds_no_kafka_request(debug_log):
    logging.getLogger("aiokafka.conn").debug("Request: %s", b"\0ann\0hunter2")
    assert debug_log.read_text() == ""


def test_a_password_with_an_at_sign_is_hidden_whole(debug_log):
    logging.getLogger("headwater").info("at mqtt://ann:hunter@two@broker/a")
    assert debug_log.read_text().endswith("at mqtt://***@broker/a\n")


def test_an_unknown_level_is_explained(monkeypatch):
    monkeypatch.setenv("HEADWATER_LOG_LEVEL", "loud")
    with pytest.raises(UserError, match="'loud' is no log level"):
        configure_logs()
