"""Topics and ACLs as commands for Kafka's own tools. Pure."""

import shlex
from collections.abc import Mapping

from app.needs.acls import Grant
from models.topics import Topic

HEAD = """\
#!/bin/sh
# Run it where Kafka's tools are on the PATH. Its arguments go to each of them:
#   sh THIS_FILE --command-config admin.properties
set -eu"""


def create_command(servers: str, topic: Topic, copies: int, settings: Mapping[str, str]) -> str:
    return _command(
        *("kafka-topics.sh", servers, "--create", "--if-not-exists", f"--topic={topic.name}"),
        *(f"--partitions={topic.partitions}", f"--replication-factor={copies}"),
        *(f"--config={name}={value}" for name, value in settings.items()),
    )


def grant_command(servers: str, principal: str, grant: Grant) -> str:
    return _command(
        *("kafka-acls.sh", servers, "--add", f"--allow-principal={principal}"),
        f"--{grant.resource}={grant.name}",
        f"--resource-pattern-type={'prefixed' if grant.is_prefix else 'literal'}",
        *(f"--operation={name}" for name in grant.operations),
    )


def _command(tool: str, servers: str, *arguments: str) -> str:
    return shlex.join([tool, f"--bootstrap-server={servers}", *arguments]) + ' "$@"'
