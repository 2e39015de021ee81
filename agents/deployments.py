"""Records each new config, so that a new sink knows where to start and `explain` what ran."""

from collections.abc import Mapping
from typing import Any

from agents.runtime.app import App
from clients.kafka.reader import open_reader
from models.history import DEPLOYMENT, Deployment
from models.times import now_ms


async def record_deployment(app: App, as_written: Mapping[str, Any]) -> None:
    topic, fingerprint = app.own_topics.configs.name, app.shared.fingerprint
    async with open_reader(app.shared.config.kafka) as reader:
        stored = list((await reader.table(topic)).values())
    last = DEPLOYMENT.decode(stored[-1]) if stored else None
    now = now_ms()
    known = last.stages_since if last else {}
    since = {name: known.get(name, now) for name, stage in app.stages.items() if stage.from_now}
    if last is None or (last.fingerprint, last.stages_since) != (fingerprint, since):
        rules, schedules = (as_written.get(name, {}) for name in ("rules", "schedules"))
        deployment = DEPLOYMENT.encode(Deployment(now, fingerprint, rules, schedules, since))
        await app.producer.send_and_wait(topic, f"{now}/{fingerprint}".encode(), deployment)  # type: ignore[call-arg]
    for name, time_ms in since.items():
        app.stages[name].since = time_ms
