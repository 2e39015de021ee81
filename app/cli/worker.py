"""`headwater worker`"""

import os
from pathlib import Path

import click

from app.cli.options import config_option
from app.worker.assembly import create_app
from app.worker.faust_app import HeadwaterApp
from app.worker.topics import FOLLOWED
from clients.logs import configure_logs
from models.faults import UserError


@click.command("worker")
@config_option()
@click.option("--try-as", metavar="NAME", hidden=True)
@click.option("--may-lack-feeds", is_flag=True, hidden=True)
def command(config_file: Path, try_as: str | None, may_lack_feeds: bool) -> None:
    """Run the feeds, rules, sinks and dashboard. The same as `faust -A app worker`.

    Start more, anywhere, to share the work. Each needs its own web.listen or worker.id.
    """
    if try_as:
        os.environ.pop(FOLLOWED, None)  # An edit must have the installation's count.
    app = create_app(config_file)
    if try_as:
        _try(app, try_as, may_lack_feeds)
    else:
        app.Worker(loop=app.loop).execute_from_commandline()


def _try(app: HeadwaterApp, name: str, may_lack_feeds: bool) -> None:
    """Do all that comes before the work, for a running worker whose config was edited."""
    config = app.shared.config
    if config.name != name or not (config.feeds or (may_lack_feeds and config.plugins)):
        raise UserError(
            f"it has no feeds, or is no longer named {name!r}; restart the worker for that"
        )
    configure_logs("warning")
    for step in app.before_start:
        step()
    for preparation in app.preparations:
        app.loop.run_until_complete(preparation())
