"""The edge's process: it runs the last good config or tries a new one, and restarts in place."""

import asyncio
import faulthandler
import os
import signal
import sys
from typing import NoReturn

import uvloop

from app.edge.assembly import assemble, load_edge_config
from app.edge.checking import check_edit
from app.edge.watchdog import HangDetector
from clients.cancelling import cancel
from clients.threads import in_own_thread
from edge import log
from edge.handover import handover
from edge.listening import handed_over_names
from edge.rollout.origins import ConfigOrigin
from edge.rollout.refusals import told
from edge.rollout.versions import ROLLOUT_STATE, ConfigVersion, RolloutState, TrialTerms
from edge.rollout.watcher import EdgeRestart, Rollout, problem_with
from edge.sources import own_sources
from models.faults import ConfigError, UserError


class EdgeProcess:
    """One run of `headwater edge`, from a start to the next stop or restart."""

    def __init__(self, origin: ConfigOrigin) -> None:
        self._origin = origin
        note = handover.receive()
        self._state = ROLLOUT_STATE.decode(note) if note else origin.state()
        self._has_restarted = bool(note)
        self._is_told_to_stop = False

    def run(self) -> None:
        """Until SIGTERM or SIGINT. Raises what is wrong if there is no version to go back to."""
        origin, state = self._origin, self._state
        if state.is_stranded and not self._has_restarted:
            signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # A container's would be ignored.
            uvloop.run(_find_a_version(origin, state))
        version = state.start()
        origin.save(state)
        handover.is_expected = bool(state.trial)
        watchdog = HangDetector(lambda: self._leave_hang(version))
        if state.trial or state.previous:  # With no other version, a slow start is waited for.
            watchdog.feed()
        try:
            uvloop.run(self._serve(version, watchdog))
        except EdgeRestart:
            self._restart_unless_stopped()
        except Exception as error:
            if not self._go_back(version, error):
                origin.save(state)
                raise
            self._restart_unless_stopped()
        state.stop()
        origin.save(state)

    async def _serve(self, version: ConfigVersion, watchdog: HangDetector) -> None:
        loaded = load_edge_config(self._origin.install(version))
        config = loaded.config
        if not own_sources(config):
            name = config.edge.name
            log.warning("no source runs on the edge %r; check edge.id and `edges`", name)
        handover.close_all_but(handed_over_names(config))
        service, stop = assemble(loaded)(), asyncio.Event()

        def on_signal() -> None:
            self._is_told_to_stop, handover.is_expected = True, False
            stop.set()

        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, on_signal)
        state = self._state
        rollout = Rollout(self._origin, state, loaded, service, check_edit)
        holds_alarms = bool(state.trial) and state.terms.holds_alarms
        feeding = asyncio.create_task(self._feed(watchdog))
        try:
            await service.run(stop, rollout.run, holds_alarms=holds_alarms)
        finally:
            await cancel([feeding])

    async def _feed(self, watchdog: HangDetector) -> None:
        """A trial that never ends is a hang too."""
        while True:
            if not self._state.trial:
                watchdog.feed()
            await asyncio.sleep(1)

    def _go_back(self, version: ConfigVersion, error: Exception) -> bool:
        if is_foreseen := isinstance(error, ConfigError | UserError):
            why = f"it failed to start: {error}"
        else:  # Its words may quote anything.
            why = f"it crashed with {type(error).__name__}; see the edge's log"
        if not self._state.go_back(told(why, version.content, self._origin.file)):
            return False
        shown = self._origin.shown(why)
        log.error("going back to the last good config: %s", shown, exc_info=not is_foreseen)
        return True

    def _leave_hang(self, version: ConfigVersion) -> None:
        """It is treated as a crash, unless the edge was stopping anyway."""
        log.error("the edge hangs; this is where each of its threads is")
        faulthandler.dump_traceback()
        state = self._state
        is_making_way = handover.is_expected and state.trial is not version
        if not self._is_told_to_stop and (is_making_way or state.go_back("the edge hung with it")):
            self._restart()
        self._origin.save(state)
        os._exit(1)

    def _restart_unless_stopped(self) -> None:
        if not self._is_told_to_stop:
            self._restart()

    def _restart(self) -> NoReturn:
        self._origin.save(self._state)
        handover.restart(ROLLOUT_STATE.encode(self._state))


async def _find_a_version(origin: ConfigOrigin, state: RolloutState) -> None:
    """Waits for a first version. If there is one that keeps failing, it looks once for a cure."""
    before, refused = None, None
    for look in range(2 if state.good else 2**63):
        await asyncio.sleep(origin.pause_s() if look else 0)
        seen = await in_own_thread(origin.look)
        if state.good and seen in (None, state.good):
            return
        if seen and seen == before:
            if not (why := await problem_with(seen, origin, state, check_edit, None)):
                state.trial, state.good = (seen, state.good) if state.good else (None, seen)
                state.terms = TrialTerms(holds_alarms=True)
                return
            if why != refused:
                log.error("the server's config is refused:\n%s", origin.shown(refused := why))
        elif not seen and not look:
            log.warning("this edge has no copy of its config yet, and waits for its server")
        before = seen
