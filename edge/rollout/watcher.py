"""Runs beside an edge: sees its version through the trial, and then watches for edits."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable

from clients.edits import EditWatcher
from clients.threads import in_own_thread
from edge import log
from edge.handover import handover
from edge.rollout.needs import settings_in_use
from edge.rollout.origins import ConfigOrigin
from edge.rollout.refusals import (
    config_problems,
    cut_short,
    deafened,
    lost_source,
    told,
    unsafe_edit,
)
from edge.rollout.versions import ConfigVersion, EdgeIdentity, RolloutState, TrialTerms
from edge.service import Service
from models.config import Config
from models.config.document import Document
from models.config.loader import LoadedConfig, Role, load_document
from models.faults import ConfigError, UserError

Check = Callable[[Document, ConfigVersion], Awaitable[str | None]]

_STEADY_S = 2  # By now, each source has opened its port or has failed to.
_PROBATION_S = 600
_SHORTEST_TRIAL_S, _LONGEST_TRIAL_S = 5, 60
_LONGEST_RETRY_S = 3600


class EdgeRestart(Exception):
    """Stops the edge cleanly, so that it starts again in place with what the state now says."""


def trial_s(config: Config) -> float:
    """How long a new uplink has to deliver. The edge is back well before it counts as silent."""
    return min(max(config.edge.silent_after / 4000, _SHORTEST_TRIAL_S), _LONGEST_TRIAL_S)


async def problem_with(
    version: ConfigVersion,
    origin: ConfigOrigin,
    state: RolloutState,
    check: Check,
    service: Service | None,
) -> str | None:
    """What speaks against trying a version, which is the last that `origin` has looked at."""
    if version.problem:
        return version.problem
    try:
        document = await in_own_thread(origin.stage, version)
        config = (await in_own_thread(load_document, document, Role.EDGE)).config
        why = unsafe_edit(config, state.identity, origin.afresh)
        if state.good and not why:
            why = cut_short(version.content, state.good.content)
        if service and not why:
            why = lost_source(config, service.lines) or deafened(config, service.config)
            service.identify(config)
    except (ConfigError, UserError, OSError) as error:
        return str(error)
    if why or not (why := await check(document, state.good or version)):
        return why
    absent = [name for name, digest in version.files.items() if not digest and name in why]
    return f"the server does not have {absent[0]}" if absent and document.data_folder else why


class Rollout(EditWatcher[ConfigVersion]):
    """Takes up the edits of one run of an edge, and reports the one that it refuses."""

    def __init__(
        self,
        origin: ConfigOrigin,
        state: RolloutState,
        loaded: LoadedConfig,
        service: Service,
        check: Check,
    ) -> None:
        assert state.good
        self.running = state.good
        self._origin, self._state, self._service, self._check = origin, state, service, check
        self._loaded = loaded
        self._settings = settings_in_use(loaded)
        self._probation_ends = time.monotonic() + _PROBATION_S
        self._refused_at = time.monotonic()
        self._retry_share = random.uniform(1, 1.25)  # So that a fleet does not retry in step.
        self._report()

    async def run(self) -> None:
        """Raises EdgeRestart."""
        state = self._state
        await asyncio.sleep(_STEADY_S)
        if state.trial:
            await self._see_trial_through(state.trial)
        state.identity = EdgeIdentity.of(self._service.config)
        await self._save()
        while True:
            version = await self.next_edit()
            if changed := await in_own_thread(self._changed_by, version):
                log.info("trying the config %s", version.fingerprint)
                state.begin_trial(version, self._terms(changed))
                raise self._restart()
            try:
                self._loaded = await in_own_thread(self._install, version)
            except OSError as error:
                await self.refuse(version, f"the edge cannot store it: {error.strerror}")
            else:
                state.adopt(version)
                await self._take(version)

    async def pause(self) -> None:
        await asyncio.sleep(self._origin.pause_s())
        if self._state.crashes and time.monotonic() > self._probation_ends:
            self._state.pass_probation()
            await self._save()

    async def look(self) -> ConfigVersion | None:
        try:
            return await in_own_thread(self._origin.look)
        except Exception as error:  # No edit may stop the edge.
            log.debug("the config could not be looked at", exc_info=True)
            return ConfigVersion(b"", problem=f"reading it failed with {type(error).__name__}")
        finally:
            self._report()

    def is_due(self, version: ConfigVersion) -> bool:
        refusal = self._state.refusal
        if not refusal or refusal.fingerprint != version.fingerprint:
            return True
        first_s = 2 * trial_s(self._loaded.config)
        # With the uplink down there is little to lose, and the edit may be the cure.
        longest_s = _LONGEST_RETRY_S if self._is_delivering else 2 * first_s
        attempts = self._state.attempts.get(refusal.fingerprint, 1)
        wait_s = min(longest_s, first_s * 2.0 ** min(attempts - 1, 30)) * self._retry_share
        return time.monotonic() - self._refused_at >= wait_s

    async def check(self, version: ConfigVersion) -> str | None:
        try:
            return await problem_with(
                version, self._origin, self._state, self._check, self._service
            )
        except Exception as error:
            log.debug("the config could not be checked", exc_info=True)
            return f"checking it failed with {type(error).__name__}"

    async def refuse(self, version: ConfigVersion, problem: str) -> None:
        before = self._state.refusal
        why = told(problem, version.content, self._origin.file)
        self._state.refuse(version, why, was_run=False)
        self._refused_at = time.monotonic()
        if self._state.refusal != before:
            shown = self._origin.shown(problem)
            log.error("the edited config is refused, and the old one runs on:\n%s", shown)
            await self._save()

    async def clear_refusal(self) -> None:
        if self._state.refusal:
            self._state.refusal, self._state.attempts = None, {}
            await self._save()

    @property
    def _is_delivering(self) -> bool:
        return self._service.uplink.trouble.problem is None

    def _terms(self, changed: set[str]) -> TrialTerms:
        """An uplink that was down, and that the edit leaves alone, proves nothing against it.

        Edited alarms wait for the verdict: their edit ends incidents and forgets state, and going
        back would undo neither.
        """
        is_judged = self._is_delivering or "uplink" in changed
        return TrialTerms(trial_s(self._loaded.config) if is_judged else None, "alarms" in changed)

    async def _see_trial_through(self, trial: ConfigVersion) -> None:
        limit_s, began = self._state.terms.deliver_within_s, time.monotonic() - _STEADY_S
        while limit_s and not self._is_delivering:
            if time.monotonic() - began > limit_s:
                cause = self._service.uplink.trouble.problem
                why = f"its uplink delivered nothing in {limit_s:.0f} s ({cause})"
                log.error("going back to the config %s: %s", self.running.fingerprint, why)
                self._state.go_back(told(why, trial.content, self._origin.file))
                raise self._restart()
            await asyncio.sleep(0.1)
        await self._service.start_alarms()
        handover.is_expected = False
        self._state.pass_trial()
        await self._take(trial)

    async def _take(self, version: ConfigVersion) -> None:
        self.running = version
        await self._save()
        log.info("the config %s is in force", version.fingerprint)

    def _changed_by(self, version: ConfigVersion) -> set[str]:
        """Which of the settings in use it changes."""
        try:
            edited = settings_in_use(load_document(self._origin.stage(version), Role.EDGE))
        except (ConfigError, OSError):
            return set(self._settings)
        return {name for name, it in edited.items() if it != self._settings[name]}

    def _install(self, version: ConfigVersion) -> LoadedConfig:
        return load_document(self._origin.install(version), Role.EDGE)

    def _restart(self) -> EdgeRestart:
        handover.is_expected = True
        return EdgeRestart()

    async def _save(self) -> None:
        await in_own_thread(self._origin.save, self._state)
        self._report()

    def _report(self) -> None:
        service = self._service
        outage = self._origin.outage if self._is_delivering else None  # Or the site is offline.
        problems = config_problems(service.config.edge.name, self._state.refusal, outage)
        service.store.reporter.hold("config", problems)
        service.heartbeats.config = self.running.fingerprint
