"""The subcommands of `faust -A app` that differ from Faust's own. Importing this replaces those."""

import json
import sys
from typing import Any, NoReturn

from faust.cli import agents as faust_agents
from faust.cli import model as faust_model
from faust.cli import send as faust_send
from faust.cli.base import AppCommand
from faust.models import registry

from clients.kafka import OUTAGE
from models.faults import UserError, suggest


class agents(faust_agents.agents):
    """List the plugins' agents."""

    def agents(self, *, local: bool = False) -> Any:
        return sorted(self.app.plugin_agents(), key=lambda agent: agent.name)  # type: ignore[attr-defined]

    def _name(self, agent: Any) -> str:
        return f"@{agent.name}"

    def _maybe_topic(self, agent: Any) -> str:
        return ", ".join(agent.channel.topics)


class send(faust_send.send):
    """Send a message to a topic, or to an @agent."""

    async def run(self, entity: str, value: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            if entity.startswith("@") and value and not kwargs.get("value_serializer"):
                schema = self.to_topic(entity).channel.schema
                if (schema.value_serializer or self.app.conf.value_serializer) == "json":
                    value = _as_json(value)
            await super().run(entity, value, *args, **kwargs)
        except (UserError, ValueError, *OUTAGE) as error:
            _refuse(str(error))

    def to_topic(self, entity: str) -> Any:
        if not entity.startswith("@"):
            return super().to_topic(entity)
        known = {f"@{agent.name}": agent for agent in self.app.plugin_agents()}  # type: ignore[attr-defined]
        if entity not in known:
            raise UserError(f"there is no agent {entity}; {suggest(entity, known)}")
        return known[entity]

    def import_relative_to_app(self, attr: str) -> Any:
        return registry[_model_name(attr)]


class model(faust_model.model):
    """Show a model's fields."""

    async def run(self, name: str) -> None:
        await super().run(_model_name(name))


class reset(AppCommand):
    """A command of Faust's that is not needed, since tables are kept in Kafka."""

    async def run(self) -> None:
        _refuse("a worker keeps no tables on disk; to start a table afresh, rename it")


class clean_versions(AppCommand):
    """A command of Faust's that is not needed, since no table is on disk."""

    async def run(self) -> None:
        self.say("A worker keeps no tables on disk, so there is nothing to remove.")


def _model_name(given: str) -> str:
    """A model may be named as `faust models` prints it, or by the last parts of that."""
    endings = f".{given}", f".headwater_plugin_{given}"
    found = [name for name in registry if f".{name}".endswith(endings)]
    if len(found) != 1:
        _refuse(f"{given} does not name one model; `faust -A app models` lists them")
    return found[0]


def _as_json(value: str) -> str:
    """Plain text would reach an agent that reads JSON only as a dead letter."""
    try:
        json.loads(value)
    except ValueError as error:
        if value.lstrip().startswith(("{", "[")):
            raise UserError(f"the value is not valid JSON: {error}") from None
        return json.dumps(value)
    return value


def _refuse(message: str) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(2)
