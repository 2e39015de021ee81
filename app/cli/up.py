"""`headwater up`: the user's config on a local Kafka."""

import re
from functools import partial
from pathlib import Path

import click

from app.cli.options import config_option
from app.demo.local.ports import LOOPBACK, require_free
from app.demo.local.stack import local_stack, reachable, worker_is_ready
from models.config import Config
from models.config.loader import Role
from models.config.sources import EdgeSource
from models.config.system import Kafka
from models.faults import UserError

_say = partial(click.echo, err=True)


@click.command()
@config_option(required=False)
@click.option("--kafka-only", is_flag=True, help="Run just the broker. This needs no config.")
@click.option("--port", type=click.IntRange(1, 65_535), help="Kafka's port.  [default: 9092]")
@click.option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where Kafka keeps its data.  [default: .headwater, beside the config]",
)
def command(
    config_file: Path | None, kafka_only: bool, port: int | None, data: Path | None
) -> None:
    """Run your config on a local Kafka, with an edge and a worker. Data is kept between runs."""
    data = data or (config_file.parent if config_file else Path()) / ".headwater"
    if kafka_only:
        _run_kafka(port or _local_port(Kafka(), None), data)
    elif config_file:
        _run_all(config_file, port, data)
    else:
        raise UserError("no config given; pass -c FILE or --kafka-only, or try `headwater demo`")


def _run_kafka(port: int, data: Path) -> None:
    require_free(port, "Kafka", "stop what is using it, or choose another with --port")
    with local_stack(data, _say) as stack:
        stack.start_kafka(port)
        _say(f"Kafka is ready at {LOOPBACK}:{port}, with its data in {data}. Ctrl-C stops it.")
        stack.watch()


def _run_all(file: Path, asked_port: int | None, data: Path) -> None:
    from app.project import load_project

    config = load_project(file, Role.WORKER).config
    port, web = _local_port(config.kafka, asked_port), config.web.listen
    require_free(port, "Kafka", "stop what is using it, or set another port in kafka.servers")
    require_free(web.port, "The dashboard", "stop what is using it, or set web.listen", web.host)
    with local_stack(data, _say) as stack:
        stack.start_kafka(port)
        stack.start_headwater("worker", file)
        if _needs_an_edge(config):
            stack.start_headwater("edge", file)
        stack.watch(until=lambda: worker_is_ready(web))
        _say(f"Headwater is ready at http://{reachable(web)}/, with its data in {data}.")
        _say("Ctrl-C stops it.")
        stack.watch()


def _local_port(kafka: Kafka, asked: int | None) -> int:
    """Kafka is started where the config looks for it, so that every other command finds it too."""
    local = re.fullmatch(r"(?:127\.0\.0\.1|localhost):(\d+)", kafka.servers.strip())
    if not local or kafka.tls or kafka.auth or (kafka.replication or 1) > 1:
        raise UserError(
            f"`up` runs one plain broker on loopback, but this config is for {kafka.servers}; "
            "leave out its `kafka` section, or run `headwater edge` and `headwater worker` instead"
        )
    if asked not in (None, int(local[1])):
        raise UserError(
            f"this config looks for Kafka at {kafka.servers}; "
            f"set kafka.servers to {LOOPBACK}:{asked}, or leave out --port"
        )
    return int(local[1])


def _needs_an_edge(config: Config) -> bool:
    sources = config.sources.values()
    return any(isinstance(s, EdgeSource) and s.runs_on(config.edge.name) for s in sources)
