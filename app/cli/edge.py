"""`headwater edge`."""

import os
import sys
from pathlib import Path

import click
from click.core import ParameterSource

from app.cli.options import config_name_option, is_url, parsed_by, state_option
from app.edge.checking import answer
from app.edge.process import EdgeProcess
from clients.logs import configure_logs
from clients.tls import tls_context
from edge.rollout.origins import ConfigOrigin, FileOrigin
from models.config.base import Tls
from models.faults import UserError
from models.times import parse_duration

_SHORTEST_POLL_MS = 50
_FOR_A_URL = ("state", "poll_every", "config_ca", "config_cert", "config_key")


def _poll_s(text: str) -> float:
    if (ms := parse_duration(text)) < _SHORTEST_POLL_MS:
        raise ValueError(f"give at least {_SHORTEST_POLL_MS}ms")
    return ms / 1000


def _pem_option(name: str, help_: str) -> click.Option:
    variable = f"HEADWATER_CONFIG_{name.upper()}"
    return click.Option(
        [f"--config-{name}"], metavar="FILE", envvar=variable, show_envvar=True, help=help_
    )


@click.command(
    "edge",
    params=[
        _pem_option("ca", "For a URL: certificates to trust, in place of the system's."),
        _pem_option("cert", "For a URL: this edge's own certificate."),
        _pem_option("key", "For a URL: that certificate's private key."),
    ],
)
@config_name_option
@state_option
@click.option(
    "--poll-every",
    metavar="DURATION",
    envvar="HEADWATER_POLL_EVERY",
    show_envvar=True,
    callback=parsed_by(_poll_s),
    help="For a URL: the time between polls. By default 45s, or longer to stay under 3 MB a day.",
)
@click.option("--check-edit", is_flag=True, hidden=True)
def command(
    config_name: str | None,
    state: Path,
    poll_every: float | None,
    check_edit: bool,
    **pem_files: str | None,
) -> None:
    """Take messages from devices, spool them and relay them to Kafka.

    The config is a file or an https:// URL, and edits to it are taken up. For a URL,
    HEADWATER_CONFIG_TOKEN is sent as a Bearer token.
    """
    if check_edit:
        configure_logs("error")
        answer(sys.stdin.buffer.read())
        return
    configure_logs()
    if not config_name:
        raise UserError("no config given; pass -c FILE or -c URL, or set HEADWATER_CONFIG")
    if is_url(config_name):
        given = {name.removeprefix("config_"): file for name, file in pem_files.items() if file}
        origin = _web_origin(config_name, state, poll_every, given)
    else:
        _refuse_unused_options()
        origin = FileOrigin(Path(config_name))
    EdgeProcess(origin).run()


def _web_origin(text: str, state: Path, every_s: float | None, pem: dict[str, str]) -> ConfigOrigin:
    from edge.rollout.pacing import PollPace
    from edge.rollout.server import Access
    from edge.rollout.web_origin import WebOrigin, config_url

    url, token = config_url(text), os.environ.get("HEADWATER_CONFIG_TOKEN", "").strip()
    if pem and url.scheme != "https":
        raise UserError("certificates are for an https:// URL; change the URL, or leave them out")
    if "key" in pem and "cert" not in pem:
        raise UserError("--config-key needs --config-cert")
    if token and (url.user or url.password):
        raise UserError("give HEADWATER_CONFIG_TOKEN or a password in the URL, but not both")
    if not (token.isascii() and token.isprintable()):
        raise UserError("HEADWATER_CONFIG_TOKEN may hold only one line of ASCII")
    tls = tls_context(Tls.model_validate(pem)) if pem else None
    return WebOrigin(Access(url, token or None, tls), state, PollPace(every_s))


def _refuse_unused_options() -> None:
    source_of = click.get_current_context().get_parameter_source
    for name in _FOR_A_URL:
        if source_of(name) is ParameterSource.COMMANDLINE:
            option = name.replace("_", "-")
            raise UserError(f"--{option} is for a config that is a URL; leave it out")
