"""`headwater topics`."""

import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from app.cli.options import config_option, json_option, parsed_by
from app.history.destination import replay_topics, topics_named
from app.needs import script
from app.needs.acls import ROLES, Grant, grants_for
from app.needs.topics import Usage, find_usage, settings_of
from app.output.terminal import counted, print_json, print_table, wants_json
from models.config.base import parse_size
from models.faults import ConfigError, suggest
from models.topics import MIN_RECORD_BYTES, Topic

_USUAL_ROLES = ("worker", "edge", "cli")


def _principals(_: click.Context, __: click.Parameter, given: Sequence[str]) -> dict[str, str]:
    found = {}
    for text in given:
        role, _equals, user = text.partition("=")
        if role not in ROLES:
            raise click.BadParameter(f"there is no role {role!r}; {suggest(role, ROLES)}")
        if role in found:
            raise click.BadParameter(f"{role} is given twice; run this once for each of its users")
        found[role] = user if not user or user.startswith(("User:", "Group:")) else f"User:{user}"
    return found


def _record_limit(text: str) -> int:
    if (size := int(text) if text.isdigit() else parse_size(text)) < MIN_RECORD_BYTES:
        raise ValueError(f"Headwater needs at least {MIN_RECORD_BYTES:,} bytes")
    return size


@click.command()
@click.option(
    *("--for", "principals"),
    metavar="ROLE[=USER]",
    multiple=True,
    callback=_principals,
    help="Whose ACLs to list: worker, edge, cli or repartition. By default the first three, as "
    "the users NAME-worker and so on.",
)
@click.option("--commands", is_flag=True, help="Print a shell script for Kafka's own tools.")
@json_option
@click.option(
    *("--max-message-bytes", "limit"),
    metavar="SIZE",
    callback=parsed_by(_record_limit),
    help="Set this limit on every topic, such as 8MiB. By default it is left to the cluster.",
)
@click.option("--tuned", is_flag=True, help="Add the settings that only your own cluster may take.")
@click.option("--replay-into", metavar="NAME", help="Add the topics of `replay --into NAME`.")
@config_option()
def command(
    config_file: Path,
    principals: dict[str, str],
    commands: bool,
    as_json: bool,
    limit: int | None,
    tuned: bool,
    replay_into: str | None,
) -> None:
    """List the topics, settings and ACLs that this config needs. It does not connect to Kafka."""
    if commands and as_json:
        raise click.UsageError("give --commands or --json, not both")
    with redirect_stdout(sys.stderr):  # What a plugin prints would be a line of the script.
        usage = find_usage(config_file)
    replays = []
    if replay_into:
        replays = [
            *replay_topics(new := topics_named(usage.config, replay_into)).values(),
            new.parts,
        ]
    topics = {it: settings_of(it, usage.copies, tuned, limit) for it in (*usage.topics, *replays)}
    grants = [
        (role, principal or f"User:{usage.config.name}-{role}", grant)
        for role, principal in (principals or dict.fromkeys(_USUAL_ROLES, "")).items()
        for grant in grants_for(role, usage, replays)
    ]
    if commands:
        _print_script(usage, topics, grants)
        return
    shown = [_topic_object(topic, usage.copies, settings) for topic, settings in topics.items()]
    acls = [_acl_object(*each) for each in grants]
    if wants_json(as_json):
        print_json([*shown, *acls])
    else:
        _print_tables(shown, acls)


def _topic_object(topic: Topic, copies: int, settings: Mapping[str, str]) -> dict[str, Any]:
    sizes = {"partitions": topic.partitions, "replication": copies}
    return {"type": "topic", "name": topic.name, **sizes, "settings": settings}


def _acl_object(role: str, principal: str, grant: Grant) -> dict[str, Any]:
    return {
        "type": "acl",
        "role": role,
        "principal": principal,
        "resource": grant.resource,
        "name": grant.name,
        "pattern": "prefixed" if grant.is_prefix else "literal",
        "operations": grant.operations,
    }


def _print_topics(topics: Sequence[dict[str, Any]]) -> None:
    """Those that are made alike go together. A table would fold what is to be copied."""
    alike: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
    for it in topics:
        settings = {name: it[name] for name in ("partitions", "replication")} | it["settings"]
        alike[tuple(f"{name}={value}" for name, value in settings.items())].append(it["name"])
    for number, (lines, names) in enumerate(alike.items()):
        click.secho("\n" * bool(number) + counted(len(names), "topic"), bold=True)
        click.echo("\n".join([*(f" {it}" for it in names), " with", *(f"   {it}" for it in lines)]))


def _print_tables(topics: Sequence[dict[str, Any]], acls: Sequence[dict[str, Any]]) -> None:
    _print_topics(topics)
    for role, principal in dict.fromkeys((it["role"], it["principal"]) for it in acls):
        click.echo()
        acl_columns = ("resource", "name", "pattern", "operations")
        rows = ([it[name] for name in acl_columns] for it in acls if it["role"] == role)
        print_table(acl_columns, rows, f"ACLs for {role}, as {principal}")


def _print_script(
    usage: Usage, topics: Mapping[Topic, dict[str, str]], grants: Sequence[tuple[str, str, Grant]]
) -> None:
    if unset := [fault for fault in usage.loaded.unset if fault.path == ("kafka", "servers")]:
        raise ConfigError(*unset)
    servers = usage.config.kafka.servers.replace(" ", "")
    click.echo(script.HEAD)
    for topic, settings in topics.items():
        click.echo(script.create_command(servers, topic, usage.copies, settings))
    for _, principal, grant in grants:
        click.echo(script.grant_command(servers, principal, grant))
