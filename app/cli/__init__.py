"""The `headwater` command. A subcommand's module is imported only when it runs."""

import importlib
from typing import Any

import click

from models.faults import ConfigError, UserError

COMMANDS = {
    "demo": "Run an example: local Kafka, a simulated fleet and the dashboard.",
    "init": "Write a config for what a broker or some files hold.",
    "up": "Run your config on a local Kafka, with an edge and a worker.",
    "edge": "Take messages from devices, spool them and relay them to Kafka.",
    "worker": "Run the feeds, rules, sinks and dashboard.",
    "check": "Report every fault in the config.",
    "plan": "Say what an edit would do to the running installation.",
    "topics": "List the Kafka topics and ACLs that the config needs.",
    "decode": "Print the readings in files.",
    "eval": "Print what the rules make of files.",
    "test": "Run your rule tests.",
    "simulate": "Send a built-in scenario to a broker or port.",
    "tail": "Follow a feed or an output.",
    "status": "Show health and the ledger.",
    "alerts": "List, acknowledge and mute alerts.",
    "repartition": "Move to more partitions.",
    "retire": "Forget a device or an edge.",
    "query": "Run SQL over history and files.",
    "replay": "Run history through the rules again.",
    "backtest": "Compare new rules with the current ones, over history.",
    "explain": "Say why an alert fired, or why it did not.",
    "dead": "List and redrive dead letters.",
    "export": "Save readings or raw messages to a file.",
    "ddl": "Print the Hive DDL for a files sink.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"app.cli.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (ConfigError, UserError) as error:
            click.echo(error, err=True)
            ctx.exit(2)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("-c", "--config", metavar="FILE", help="The config file; or set HEADWATER_CONFIG.")
@click.version_option(package_name="headwater")
def main(config: str | None) -> None:
    """Sensor messages in, alerts you can trust out."""
