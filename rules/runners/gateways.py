"""`silent_for` with `via`: one alert for a gateway, in place of one for each of its devices.

A gateway is heard whenever one of its devices is, so it reaches the limit when the last of them
does. A device that reaches it sooner is at fault itself if the gateway has clearly outlived it.
Otherwise it waits until the gateway is heard again, or reaches the limit too. When a gateway
returns, its devices are given the whole limit afresh.
"""

from collections.abc import Callable
from typing import Any

from models.expressions import key_text
from models.readings import Expect, Reading
from models.times import format_duration
from rules.alerts import Alerts, end_incident, is_firing
from rules.pieces import GATEWAYS
from rules.plan import RulePlan
from rules.runners.base import RunnerContext
from rules.runners.silence import SilenceRunner
from rules.state import FOREVER, KeyState, Silence
from rules.tables import RuleState


class GatewayRunner(SilenceRunner):
    """Runs the gateways' half of a `silent_for` rule with `via`.

    Its keys are gateways. It takes no readings but those that `ViaRunner` passes on.
    """

    def __init__(self, plan: RulePlan, rule_state: RuleState, shared: RunnerContext) -> None:
        super().__init__(plan, rule_state, shared)
        self.alerts = Alerts(plan, self.outbox, for_gateways=True)
        self.devices: dict[str, set[str]] = {}

    def is_gone(self, state: KeyState, mark: int) -> bool:
        """Whether it is silent past the limit, even if a cooldown holds its alert back."""
        if state.silence is None or is_firing(state):
            return is_firing(state)
        if self._live:
            self.restart_at_break(state, mark)
            return mark > state.silence.mark + self.limit
        return mark > self.reaches_limit_at(state.silence)

    def wording(self, state: KeyState, firing: bool) -> tuple[dict[str, Any], str]:
        count = len(self.devices.get(state.key, ()))
        if not firing:
            return {"devices": count}, f"gateway {state.key} is reporting"
        devices = "its one device" if count == 1 else f"all its {count} devices"
        limit = format_duration(self.limit)
        message = f"gateway {state.key} has been silent for {limit}, with {devices}"
        return {"devices": count}, message

    def expect(self, expect: Expect, owns: Callable[[str], bool]) -> None:
        """Only devices are expected."""

    def retire(self, key: str, time: int) -> None:
        self.rule_state.table.touched |= dict.fromkeys(self.devices.get(key, ()))
        self.drop(key, time, "retired")

    def drop(self, key: str, time: int, reason: str) -> None:
        if state := self.states.get(key):
            end_incident(state, time, reason, self.outbox)
            self.rule_state.remove(key)


class ViaRunner(SilenceRunner):
    """Runs `silent_for` with `via` for the devices, whose alerts a silent gateway replaces."""

    def __init__(self, plan: RulePlan, rule_state: RuleState, shared: RunnerContext) -> None:
        super().__init__(plan, rule_state, shared)
        self.gateways = GatewayRunner(
            plan, rule_state.table.rule_state(rule_state.rule + GATEWAYS), shared
        )

    def hear(self, state: KeyState, reading: Reading, line: int, mark: int) -> None:
        assert self.plan.via
        old = state.silence.gateway if state.silence else None
        name = key_text(self.plan.via(reading)) or old
        if name is not None:
            self._hear_gateway(name, state, reading, line, mark)
        if self.comparable(state.line, line):
            self._fire_unless_covered(state, mark)
        longest_gap = self._longest_gap(state, line, mark)
        state.silence = None
        super().hear(state, reading, line, mark)
        assert state.silence
        state.silence.gateway, state.silence.longest_gap = name, longest_gap
        if name != old:
            self.restored(state)
            self._leave(old, state.key, reading.time)

    def is_overdue(self, state: KeyState, mark: int) -> bool:
        if not super().is_overdue(state, mark):
            return False
        gateway = self._gateway(state)
        return gateway is None or self._outlived(gateway, state, self.due(state))

    def due(self, state: KeyState) -> int:
        gateway, due = self._gateway(state), super().due(state)
        if gateway and is_firing(gateway) and not self._outlived(gateway, state, due):
            return FOREVER
        return due

    def finish_key(self, state: KeyState, until: int) -> None:
        """There is nothing more to wait for."""
        if not self.outbox.live:
            self._fire_unless_covered(state, until + 1)

    def retire(self, key: str, time: int) -> None:
        silence = self.states[key].silence if key in self.states else None
        super().retire(key, time)
        self._leave(silence.gateway if silence else None, key, time)

    def restored(self, state: KeyState) -> None:
        super().restored(state)
        if state.silence and state.silence.gateway is not None:
            self.gateways.devices.setdefault(state.silence.gateway, set()).add(state.key)

    def _hear_gateway(
        self, name: str, device: KeyState, reading: Reading, line: int, mark: int
    ) -> None:
        gateways = self.gateways
        gateway = gateways.states.get(name) or gateways.rule_state.add(name, line)
        if not self.outbox.live and gateway.silence and mark < gateway.silence.mark:
            return
        if self.lines.superseded(gateway, reading):
            return
        if is_firing(gateway) or (
            self.comparable(gateway.line, line) and gateways.is_gone(gateway, mark)
        ):
            self._start_afresh(gateway, max(device.time, gateway.time), line, mark)
        gateway.time, gateway.listened_ms = max(device.time, gateway.time), device.listened_ms
        gateways.hear(gateway, reading, line, mark)
        self.rule_state.table.touched[name] = None

    def _start_afresh(self, gateway: KeyState, time: int, line: int, mark: int) -> None:
        for key in sorted(self.gateways.devices.get(gateway.key, ())):
            state = self.states[key]
            if self.comparable(state.line, line) and self.is_overdue(state, mark):
                self.fire(state)
            if state.silence:
                state.line, state.silence.start, state.silence.mark = line, time, mark
                self.rule_state.table.touched[key] = None

    def _fire_unless_covered(self, state: KeyState, mark: int) -> None:
        self.restart_at_break(state, mark)
        gateway, due = self._gateway(state), self.due(state)
        if due > mark:
            return
        waits = gateway is not None and not self._outlived(gateway, state, due)
        if not (gateway and waits and self.gateways.is_gone(gateway, mark)):
            self.fire(state)
        elif self.gateways.is_overdue(gateway, mark):
            self.gateways.fire(gateway)

    def _longest_gap(self, state: KeyState, line: int, mark: int) -> int:
        if (silence := state.silence) is None or not silence.seen:
            return 0
        gap = self._since(silence, mark) if self.comparable(state.line, line) else 0
        return max(silence.longest_gap, gap if gap <= self.limit else 0)

    def _gateway(self, state: KeyState) -> KeyState | None:
        return self.gateways.states.get(state.silence.gateway or "") if state.silence else None

    def _outlived(self, gateway: KeyState, device: KeyState, due: int) -> bool:
        if not self.comparable(gateway.line, device.line):
            return not is_firing(gateway)
        if gateway.silence is None or device.silence is None:
            return False
        # A device that its gateway took down was last heard at most one gap before it.
        gap, lead = device.silence.longest_gap, self._since(device.silence, gateway.silence.mark)
        return gateway.silence.mark >= due or (gap > 0 and lead > max(1.5 * gap, self.limit / 2))

    def _since(self, silence: Silence, mark: int) -> int:
        """The marks of `eval` are stamps, and so run on outside a schedule's hours."""
        if self._schedule and not self._live:
            return self._schedule.between(silence.mark, mark)
        return mark - silence.mark

    def _leave(self, name: str | None, key: str, time: int) -> None:
        if name is not None:
            self.gateways.devices[name].discard(key)
            if not self.gateways.devices[name]:
                del self.gateways.devices[name]
                self.gateways.drop(name, time, "no devices left")
