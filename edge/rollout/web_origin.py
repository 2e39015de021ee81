"""A config on a web server: polls for it and for the files that it names, and keeps a copy."""

import re
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path, PurePosixPath

from yarl import URL

from clients.retries import Trouble
from clients.web_get import NoReply
from edge import log
from edge.rollout.copies import COPIES, claim_copy, find_copy
from edge.rollout.needs import data_files
from edge.rollout.pacing import PollPace
from edge.rollout.server import Absent, Access, ConfigServer, ServedFile, TooLarge, is_private
from edge.rollout.versions import ConfigVersion, RolloutState
from models.config import Config
from models.config.document import MAX_BYTES, Document
from models.config.loader import Role, load_document
from models.faults import ConfigError, UserError

MAX_FILE_BYTES = 512 * 2**20
MAX_FILES = 200
_CONFIG = ""  # Its name among the files.
_NEVER_FETCHED = {".py", ".pyc", ".pth", ".so", ".pem", ".key", ".p12", ".pfx"}
_WEB_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<(!doctype html|html|head)", re.I)
_CLOSE_LOOKS = 2  # After a change: one to see that it has settled, and one after the check.
_RESTLESS_LOOKS = 5
_FAILURES_OF_AN_OUTAGE = 5


class _Unusable(Exception):
    """What the server has cannot be a version. The text says why."""


def config_url(text: str) -> URL:
    try:
        if is_private(url := URL(text)):
            return url.with_fragment(None)
    except ValueError:
        raise UserError("the config's URL is not valid; write https://HOST/PATH") from None
    raise UserError("anybody on the way could change a config sent by plain http; use https://")


def copy_of(url: URL, state: Path) -> tuple[Path, str]:
    """What a ConfigCopy is found by. A new password or signature does not lose it."""
    name = url.name if url.suffix in (".yaml", ".yml") else "headwater.yaml"
    return state.resolve() / PurePosixPath(name).name, str(url.with_user(None).with_query(None))


class WebOrigin:
    """The origin of `headwater edge -c URL`."""

    def __init__(self, access: Access, state: Path, pace: PollPace) -> None:
        self._url, self._pace = access.url, pace
        self._server = ConfigServer(access)
        self._copy = claim_copy(*copy_of(access.url, state))
        self.file = self._copy.file
        self.afresh = f"stop the edge, delete {self._copy.folder.parent}, and start it"
        self._trouble = Trouble(f"the config's server, {self._url.host}", "it answers again")
        self._failures = 0
        self._served = self._copy.served()
        self._saved = dict(self._served)
        self._in_use: set[str] = set()
        self._due: dict[str, float] = {}  # By file: when it is next worth asking for.
        self._repeats = Counter[str]()  # By file: how often in a row it came whole, and the same.
        self._seen: ConfigVersion | None = None
        self._named: tuple[ConfigVersion, list[str]] | None = None
        self._changes = 0  # Looks in a row that found one.
        self._close_looks = 0
        self._first_s: float | None = pace.first_s()
        self._has_warned = False

    @property
    def outage(self) -> str | None:
        is_lasting = self._failures >= _FAILURES_OF_AN_OUTAGE
        return f"{self._url.host}: {self._trouble.problem}" if is_lasting else None

    def shown(self, problem: str) -> str:
        return problem.replace(str(self.file), str(self._url.with_user(None).with_query(None)))

    def state(self) -> RolloutState:
        self._note_use(state := self._copy.state())
        return state

    def save(self, state: RolloutState) -> None:
        self._note_use(state)
        try:
            self._copy.save(state.for_the_disk())
        except OSError as error:
            log.error("cannot write to %s: %s", self._copy.folder, error.strerror)

    def pause_s(self) -> float:
        first_s, self._first_s = self._first_s, None
        if first_s is not None:
            return first_s
        is_settling = 0 < self._changes < _RESTLESS_LOOKS and not self._failures
        return self._pace.settle_s if is_settling else self._pace.next_s()

    def look(self) -> ConfigVersion | None:
        self._first_s, before = None, self._server.wire_bytes
        try:
            version = self._fetch_all()
        except NoReply as error:
            self._failures += 1
            self._pace.polled(self._server.wire_bytes - before, 0)
            self._trouble.set(str(error))
            return None
        self._failures = 0
        self._trouble.clear()
        self._changes = self._changes + 1 if version != self._seen else 0
        self._close_looks = _CLOSE_LOOKS if self._changes else max(0, self._close_looks - 1)
        self._seen = version
        if self._changes >= _RESTLESS_LOOKS:
            return ConfigVersion(
                b"", problem="it, or a file that it names, differs at every request"
            )
        return version

    def stage(self, version: ConfigVersion) -> Document:
        self._copy.lay_out(self._copy.staged, version.files)
        return self._copy.document(version, self._copy.staged)

    def install(self, version: ConfigVersion) -> Document:
        self._copy.lay_out(self._copy.staged, {})  # Going back must find room on a full disk.
        self._copy.lay_out(self._copy.running, version.files)
        self._copy.show(version)
        return self._copy.document(version, self._copy.running)

    def _note_use(self, state: RolloutState) -> None:
        versions = filter(None, (state.good, state.previous, state.trial))
        self._in_use = {digest for version in versions for digest in version.files.values()}

    def _fetch_all(self) -> ConfigVersion:
        content, files = b"", dict[str, str]()
        try:
            digest, cost = self._fetch(_CONFIG, self._url, MAX_BYTES)
            content = self._copy.object(digest).read_bytes()
            last = self._named if self._named and self._named[0].content == content else None
            self._pace.polled(cost, len(last[1]) if last else 0)
            self._warn_if_slow()
            is_close = not last or self._close_looks > 0
            # A schema names its imports, and a model its weights, so each may lead to more.
            names = last[1] if last else self._names_in(ConfigVersion(content))
            while new := [name for name in names if name not in files]:
                files |= {name: self._file(name, is_close) for name in new}
                names = self._names_in(ConfigVersion(content, dict(files)))
            return ConfigVersion(content, {name: files[name] for name in names})
        except _Unusable as error:
            return ConfigVersion(content, problem=str(error))
        except OSError as error:
            return ConfigVersion(content, problem=f"the edge cannot store it: {error.strerror}")
        finally:
            with suppress(OSError):
                self._tidy()

    def _file(self, name: str, is_close: bool) -> str:
        """Its digest, or nothing if the server lacks it. The check tells whether that matters."""
        now, before = time.monotonic(), self._server.wire_bytes
        if not is_close and now < self._due.get(name, 0):
            return self._served[name].digest if name in self._served else ""
        url = self._url.join(URL.build(path=f"./{name}")).with_query(self._url.query)
        try:
            digest, cost = self._fetch(name, url, MAX_FILE_BYTES)
        except Absent:
            self._served.pop(name, None)
            digest, cost = "", self._server.wire_bytes - before
        except NoReply as error:
            raise NoReply(f"for {name}, {error}") from None
        self._due[name] = now + self._pace.rest_s(cost)
        return digest

    def _fetch(self, name: str, url: URL, limit: int) -> tuple[str, int]:
        """Returns its digest, and what it will cost to ask for it again."""
        known, before, shown = self._served.get(name), self._server.wire_bytes, name or "it"
        with self._copy.download() as file:
            try:
                served = self._server.fetch(url, known, file, limit)
            except TooLarge:
                raise _Unusable(f"{shown} is over {limit >> 20} MiB") from None
            if served is not known:
                self._copy.keep(file, served.digest)
        self._served[name] = served
        self._count_repeat(name, known, served)
        with self._copy.object(served.digest).open("rb") as stored:
            if _WEB_PAGE.match(stored.read(1024)):
                raise _Unusable(f"in place of {shown}, the server sent a web page")
        # Once is a file that was uploaded again. More is a server that cannot tell us.
        whole = served.size if self._repeats[name] > 1 else 0
        return served.digest, self._server.wire_bytes - before + whole

    def _count_repeat(self, name: str, known: ServedFile | None, served: ServedFile) -> None:
        if not known or served is known or served.digest != known.digest:
            self._repeats[name] = 0
        elif not known.is_fresh:
            self._repeats[name] += 1

    def _names_in(self, version: ConfigVersion) -> list[str]:
        if not self._named or self._named[0] != version:
            names = []
            with suppress(ConfigError):  # The check says so.
                config = load_document(self.stage(version), Role.EDGE).config
                names = fetched_names(config, self._copy.staged)
            self._named = version, names
        return self._named[1]

    def _tidy(self) -> None:
        """A file in use is remembered through a broken edit, or it would be fetched again."""
        names = {_CONFIG, *(self._named[1] if self._named else self._served)}
        self._served = {
            name: it
            for name, it in self._served.items()
            if name in names or it.digest in self._in_use
        }
        if self._served != self._saved:
            self._copy.forget_all_but(self._in_use | {it.digest for it in self._served.values()})
            self._copy.save_served(self._served)
            self._saved = dict(self._served)

    def _warn_if_slow(self) -> None:
        if self._repeats[_CONFIG] > 1 and self._pace.mean_s > 2 * self._pace.every_s:
            if not self._has_warned:
                log.warning(
                    "the config's server sends the whole file each time, so it is asked only every "
                    "%.0f s; have it send an ETag, or set --poll-every",
                    self._pace.mean_s,
                )
            self._has_warned = True


def fetched_names(config: Config, folder: Path) -> list[str]:
    """The files to fetch. An absolute path is a place on the device."""
    paths = [it.relative_to(folder) for it in data_files(config) if it.is_relative_to(folder)]
    for path in paths:
        if ".." in path.parts or "\\" in str(path) or not path.name:
            raise _Unusable(
                f"{path} is not a file in the config's folder; move it there, "
                "or give its absolute path on the device"
            )
        if path.suffix.lower() in _NEVER_FETCHED:
            raise _Unusable(f"{path} looks like code or a key, and those are never fetched")
    if any(COPIES in plugin.resolve().parts for plugin in config.plugins):
        raise _Unusable("a plugin is among the fetched files; install it on the device")
    if len(paths) > MAX_FILES:
        raise _Unusable(f"it names over {MAX_FILES} files")
    return list(dict.fromkeys(map(str, paths)))


def copied_document(url: URL, state: Path) -> Document:
    """The last good config of this machine's edge, for a command beside it."""
    copy = find_copy(*copy_of(url, state))
    if not copy or not (good := copy.state().good):
        raise UserError(
            f"no edge with these variables has kept a copy of that config in {state.resolve()}; "
            "run this in the edge's working directory, or give the same --state"
        )
    return copy.document(good, copy.running)
