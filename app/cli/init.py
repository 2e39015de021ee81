"""`headwater init`"""

import asyncio
import os
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

import click
from pydantic import ValidationError

from app.analysis.files import InputFile, expanded
from app.cli.options import parsed_by
from app.output.terminal import counted, print_table
from app.output.whole_file import whole_file
from app.starter.finishing import Starter, finish
from app.starter.listening import Listened, listen
from app.starter.plan import Plan, Variable
from app.starter.sample import Sample
from app.starter.sources import PASSWORD, add_broker, add_files, broker_settings
from app.starter.text import printable
from feeds.infer.notes import Hints, unsure
from models.config.sources import MqttSource
from models.config.validation import explain
from models.faults import UserError
from models.times import check_zone, format_duration, format_time, now_ms, parse_duration

_PEM = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command("init")
@click.argument("inputs", metavar="URL|FILE...", nargs=-1, required=True)
@click.option(
    *("-o", "--output"),
    type=click.Path(dir_okay=False, path_type=Path),
    default="headwater.yaml",
    show_default=True,
    help="The config to write. Its tests and the capture go beside it.",
)
@click.option("--force", is_flag=True, help="Replace those files if they exist.")
@click.option(
    "--for",
    "for_ms",
    metavar="DURATION",
    callback=parsed_by(parse_duration),
    help="How long to listen; Ctrl-C stops sooner. By default 1m.",
)
@click.option("--topic", "topics", metavar="FILTER", multiple=True, help="By default, #.")
@click.option(
    "--zone",
    metavar="ZONE",
    callback=parsed_by(check_zone),
    help="Of stamps that name none, such as Europe/Berlin.",
)
@click.option("--day-first/--month-first", default=None, help="How to read 01/02/2026.")
@click.option("--ca", type=_PEM, help="Certificates to trust, in place of the system's.")
@click.option("--cert", type=_PEM, help="Our own certificate.")
@click.option("--key", type=_PEM, help="Its private key.")
def command(
    inputs: tuple[str, ...],
    output: Path,
    force: bool,
    for_ms: int | None,
    topics: tuple[str, ...],
    zone: str | None,
    day_first: bool | None,
    **tls: Path | None,
) -> None:
    """Listen to an MQTT broker, or read files, and write a config for what they hold.

    A URL is mqtt://[user@]host[:port], or mqtts://, ws:// or wss://. Put its password in
    MQTT_PASSWORD. Nothing is published, and nothing is left in the broker.
    """
    hints = Hints(zone, None if day_first is None else "day" if day_first else "month", _own_zone())
    is_broker = any("://" in each for each in inputs)
    tests, capture = (
        output.with_suffix(f".test{output.suffix}"),
        output.with_suffix(".capture.jsonl"),
    )
    if is_broker and len(inputs) > 1:
        raise UserError("give one broker's URL, or else files")
    if not is_broker and (for_ms is not None or topics or any(tls.values())):
        raise UserError("--for, --topic and the certificates are for a broker, and these are files")

    def keep_existing(*files: Path) -> None:
        for file in (file for file in files if file.exists() and not force):
            raise UserError(f"{file} exists; pass --force to replace it, or -o for another name")

    keep_existing(output, tests, *[capture] * is_broker)
    plan = Plan()
    if is_broker:
        source, sample = _source(inputs[0], topics, tls), Sample(topics or ("#",))
        listened = _listen(source, 60_000 if for_ms is None else for_ms, sample)
        if sample.topics:
            keep_existing(capture)
            _write(capture, sample.capture(), private=True)
        has_password = bool(source.password or urlsplit(inputs[0]).password)
        settings = broker_settings(inputs[0], has_password, source.tls, output.parent)
        broker = add_broker(plan, settings, sample, hints)
        if listened.problem:
            broker.notes.append(unsure("topics", f"The sample is short, as {listened.problem}."))
        origin = f"from {_seconds(listened.ms)} of messages, on {format_time(now_ms())[:10]}"
        starter = finish(plan, output, origin, None if sample.is_thinned else listened.ms)
        samples = [str(capture)]
    else:
        files = _files(inputs)
        add_files(plan, files, output.parent, hints)
        starter = finish(plan, output, f"from {counted(len(files), 'file')}")
        samples = [file.name for file in files]
    keep_existing(output, tests)
    _write(output, starter.config.encode())
    if starter.tests:
        _write(tests, starter.tests.encode())
    _report(plan, starter)
    if not any(result.readings for result in starter.trial.results.values()):
        raise click.ClickException(f"{output} is written, but made no reading of the sample")
    _show_next_steps(plan, starter, output, samples)


def _own_zone() -> str | None:
    for name in os.environ.get("TZ", ""), str(Path("/etc/localtime").resolve()):
        try:
            return check_zone(name.lstrip(":").rpartition("zoneinfo/")[2])
        except ValueError:
            continue
    return None


def _source(url: str, topics: Sequence[str], tls: dict[str, Path | None]) -> MqttSource:
    if url.startswith(("http://", "https://")):
        raise UserError(
            "only an MQTT broker can be listened to; save the answer, and name its file"
        )
    if any(topic.startswith("$share/") for topic in topics):
        raise UserError(
            "a shared subscription would take messages from its group; leave $share out"
        )
    tree: dict[str, object] = {"type": "mqtt", "url": url, "topics": list(topics) or "#"}
    if re.search(r"://[^/:@]+@", url) and os.environ.get(PASSWORD):
        tree["password"] = os.environ[PASSWORD]
    if any(tls.values()):
        tree["tls"] = {name: str(path.absolute()) for name, path in tls.items() if path}
    try:
        return MqttSource.model_validate(tree)
    except ValidationError as error:
        raise UserError("\n".join(map(str, explain(error, MqttSource, tree)))) from None


def _listen(source: MqttSource, for_ms: int, sample: Sample) -> Listened:
    started = False

    def show(ms: int) -> None:
        nonlocal started
        if not started:
            started = True
            click.echo(f"Listening for {format_duration(for_ms)}; Ctrl-C stops sooner.", err=True)
        if sys.stderr.isatty():
            heard = f"{counted(sample.heard, 'message')} on {counted(sample.topics, 'topic')}"
            click.echo(f"\r{_seconds(ms)}: {heard} ", err=True, nl=False)

    listened = asyncio.run(listen(source, for_ms, sample, show))
    if sys.stderr.isatty():
        click.echo(err=True)
    if not sample.heard:
        raise click.ClickException(
            f"no message came on {', '.join(source.topics)} in {_seconds(listened.ms)}"
            + (f", and then {listened.problem}" if listened.problem else "")
            + ". If the devices report less often, listen for longer, as with --for 10m. A broker "
            "also hides, with no error, the topics that its ACL denies to this user."
        )
    return listened


def _seconds(ms: int) -> str:
    return format_duration(round(ms / 1000) * 1000)


def _files(inputs: Sequence[str]) -> list[InputFile]:
    """A folder stands for the files in it."""
    names: list[str | Path] = []
    for text in dict.fromkeys(inputs):
        path = expanded(text)
        if not path.exists() and re.fullmatch(r"[\w.-]+:\d+|localhost|[\d.]{7,}", text):
            raise UserError(f"there is no file {text}; for a broker, write mqtt://{text}")
        within = (it for it in sorted(path.iterdir()) if it.is_file()) if path.is_dir() else None
        names += [path] if within is None else [it for it in within if it.name[0] != "."]
    if not names:
        raise UserError(f"there is no file in {inputs[0]}")
    return list(map(InputFile, names))


def _write(path: Path, content: bytes, private: bool = False) -> None:
    with whole_file(path) as file:
        if private:
            os.fchmod(file.fileno(), 0o600)
        file.write(content)


def _report(plan: Plan, starter: Starter) -> None:
    limits = {rule.settings["from"]: rule.settings.get("silent_for") for rule in plan.rules}
    rows = []
    for feed in plan.feeds:
        result = starter.trial.results[feed.name]
        newest = result.newest and format_time(result.newest.time)[:19] + "Z"
        counts = f"{len(result.keys):,}", f"{result.readings:,}"
        rows.append((feed.name, *counts, newest, limits.get(feed.name)))
    print_table(("feed", "keys", "readings", "newest", "silent_for"), rows)
    if doubts := plan.doubts:
        click.echo("\nUnsure of:")
    for name, note in doubts:
        click.secho(printable(f"- {name}: {note.text}"), fg="yellow")


def _show_next_steps(plan: Plan, starter: Starter, output: Path, samples: list[str]) -> None:
    config = f"-c {shlex.quote(str(output))}"
    steps = [
        f"export {value[2:-1]}=..."
        for source in plan.sources
        for value in source.settings.values()
        if isinstance(value, Variable) and ":-" not in value
    ]
    steps.append(f"headwater check {config}")
    if len(samples) == 1 and Path(samples[0]).is_file():
        feed = next(name for name, result in starter.trial.results.items() if result.readings)
        steps.append(f"headwater eval {config} --readings {shlex.quote(f'{feed}={samples[0]}')}")
    steps += [f"headwater test {config}"] * bool(starter.tests) + [f"headwater up {config}"]
    click.echo(f"\nWrote {output}. Next:")
    click.echo("\n".join(f"  {printable(step)}" for step in steps))
