"""The subcommands of `faust -A app` that differ from Faust's own. Importing this replaces those."""

import sys
from typing import Any, NoReturn

from faust.cli import agents as faust_agents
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

    async def run(self, *args: Any, **kwargs: Any) -> Any:
        try:
            await super().run(*args, **kwargs)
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
        """A model, by the name that `faust models` prints or by its last parts."""
        for name, model in registry.items():
            if f".{name}".endswith(f".{attr}") or name == f"headwater_plugin_{attr}":
                return model
        raise UserError(f"there is no model {attr}; `faust -A app models` lists them")


class reset(AppCommand):
    """Not needed: tables are kept in Kafka."""

    async def run(self) -> None:
        _refuse("a worker keeps no tables on disk; to start a table afresh, rename it")


class clean_versions(AppCommand):
    """Not needed: a worker keeps nothing on disk."""

    async def run(self) -> None:
        self.say("A worker keeps nothing on disk, so there is nothing to remove.")


def _refuse(message: str) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(2)
