"""Sends one message through Apprise, and finds out which of a URL's targets have it.

Apprise says only whether all went well. But a service asks `is_delivered` before each target and
calls `mark_delivered` after it, which lets us both watch and choose. Mail is watched at the SMTP
session, where copies and the server's answers can be seen. Every call blocks.
"""

import logging
import smtplib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from email.utils import parseaddr
from typing import Any, NamedTuple

from agents.sinks.http_status import raise_for
from agents.sinks.interface import Refused, Unavailable
from agents.sinks.watching import watch
from models.extras import require
from models.outputs import stable_id

# A service with such a limit refuses more. Below it are SMS, which gateways send in parts, and
# the top is Apprise's word for no known limit.
_HARD_LIMITS = range(500, 32_768)
_WHOLE_TEXT = "whole_text"  # The custom detail of a PagerDuty incident whose summary was cut.


class Notification(NamedTuple):
    """One message, as it is handed to Apprise."""

    title: str
    body: str
    urgency: str
    options: dict[str, str]  # The service's own, as its URL could give them.


class TargetFailure(NamedTuple):
    """Why one target did not get a notification."""

    name: str  # The target, in words that hold no secret.
    error: Refused | Unavailable


@dataclass(slots=True)
class TargetResults:
    """Which targets one attempt reached, skipped or failed at.

    A target is a service's id, and after a slash one of its recipients.
    """

    reached: set[str] = field(default_factory=set)
    skipped: set[str] = field(default_factory=set)
    failures: dict[str, TargetFailure] = field(default_factory=dict)

    def add(self, later: "TargetResults") -> None:
        self.failures |= later.failures
        self.skipped = (self.skipped | later.skipped) - self.failures.keys()
        self.reached = (self.reached | later.reached) - self.failures.keys()

    @property
    def is_empty(self) -> bool:
        """True if the url no longer has the one target that was asked for."""
        return not (self.reached or self.skipped or self.failures)

    def as_error(self) -> Exception:
        """For a message that reached nobody. It is a refusal only if every target refused it."""
        errors = [failure.error for failure in self.failures.values()]
        errors.sort(key=lambda error: isinstance(error, Refused))
        return errors[0] if errors else Unavailable("the url names nobody to notify")


class _Attempt:
    """One message's way through one service."""

    def __init__(
        self, service: Any, number: int, service_id: str, only: str | None, skip: set[str]
    ) -> None:
        self.outcome = TargetResults()
        self.errors: list[Refused | Unavailable] = []  # Since the last target was begun.
        self._service = service
        self._name = f"{service.service_name} {number}"
        self._id = service_id
        self._only = None if only == service_id else only
        self._skip = skip
        self._known: list[Any] = []
        self._begun: tuple[str, str] | None = None

    def run(self, message: Notification) -> TargetResults:
        outcome, service = self.outcome, self._service
        _prepare(service, message)
        watch(service, self._note_response, self._watched_smtp)
        is_mail = type(service).__name__ == "NotifyEmail"
        if not is_mail and len(service) > 1:
            service.is_delivered, service.mark_delivered = self._is_delivered, self._mark_delivered
        apprise = require("apprise", "notify").Apprise(service)
        while True:
            failed_before, self.errors = len(outcome.failures), []
            result = apprise.notify(
                message.body,
                message.title,
                message.urgency,
                body_format="text",
                log_level=logging.WARNING,
            )
            causes = [entry.message for entry in result.logs()]
            fallback = Unavailable(causes[-1] if causes else "the service did not take it")
            if result:
                if not (self._known or is_mail):
                    outcome.reached.add(self._id)
                elif self._begun:
                    outcome.reached.add(self._begun[0])
                return outcome
            self._end_target(fallback)
            # Some services stop at the first target that fails, so the rest are tried again.
            if len(outcome.failures) == failed_before:
                if not (outcome.reached or outcome.failures):
                    error = self.errors[-1] if self.errors else fallback
                    outcome.skipped.clear()
                    outcome.failures[self._only or self._id] = TargetFailure(self._name, error)
                return outcome

    def is_due(self, recipient: str) -> bool:
        target, outcome = self._target(recipient), self.outcome
        if self._only not in (None, target) or target in outcome.reached | outcome.failures.keys():
            return False
        if target in self._skip:
            outcome.skipped.add(target)
        return target not in self._skip

    def mailed(self, address: str, error: Refused | Unavailable | None) -> None:
        if error:
            self.outcome.failures[self._target(address)] = TargetFailure(address, error)
        else:
            self.outcome.reached.add(self._target(address))

    def _note_response(self, response: Any, **_: Any) -> None:
        """The status and Retry-After tell what to do about a failure."""
        try:
            raise_for(
                response.status_code, response.headers.get("Retry-After"), response.content[:2000]
            )
        except (Refused, Unavailable) as error:
            self.errors.append(error)

    def _watched_smtp(self, plain: type) -> type:
        return type(plain.__name__, (_WatchedSmtp, plain), {"_attempt": self})

    def _target(self, recipient: str) -> str:
        return f"{self._id}/{stable_id(recipient)[:8]}"

    def _is_recipient(self, key: Any, per_message: bool) -> bool:
        """The other keys stand for a message's pieces, or for a recipient's."""
        is_part = isinstance(key, tuple) and any(part in self._known for part in key)
        return not (per_message or is_part or type(key) is object)

    def _is_delivered(self, key: Any, per_message: bool = False) -> bool:
        if not self._is_recipient(key, per_message):
            return False
        if key not in self._known:
            self._known.append(key)
        self._end_target(Unavailable("the service did not take it"))
        if not self.is_due(repr(key)):
            return True
        name = f"recipient {self._known.index(key) + 1} of {self._name}"
        self._begun, self.errors = (self._target(repr(key)), name), []
        return False

    def _mark_delivered(self, key: Any, per_message: bool = False) -> None:
        if self._is_recipient(key, per_message):
            self.outcome.reached.add(self._target(repr(key)))
            self._begun = None

    def _end_target(self, fallback: Unavailable) -> None:
        if self._begun:
            (target, name), self._begun = self._begun, None
            self.outcome.failures[target] = TargetFailure(name, [fallback, *self.errors][-1])


def send_to_targets(
    services: Iterable[Any], message: Notification, only: str | None, skip: set[str], to: str = ""
) -> TargetResults:
    """`to` tells the targets of a lookup's address from those of the sink's other addresses."""
    outcome = TargetResults()
    alike: Counter[str] = Counter()
    for number, service in enumerate(services, 1):
        # An id outlasts edits to the rest of the url, since messages wait under it.
        kind = stable_id(type(service).__name__, service.host, *filter(None, [to]))[:8]
        alike[kind] += 1
        service_id = f"{kind}-{alike[kind]}"
        if only and only.partition("/")[0] != service_id:
            continue
        if service_id in skip:
            outcome.skipped.add(service_id)
            continue
        outcome.add(_Attempt(service, number, service_id, only, skip).run(message))
    return outcome


def _prepare(service: Any, message: Notification) -> None:
    vars(service).update(message.options)
    if service.overflow_mode == "upstream" and service.body_maxlen in _HARD_LIMITS:
        service.overflow_mode = type(service.overflow_mode)("truncate")
    if type(service).__name__ == "NotifyPagerDuty":
        service.details.pop(_WHOLE_TEXT, None)
        if len(f"{message.title}\r\n{message.body}") > service.body_maxlen:
            service.details[_WHOLE_TEXT] = message.body


class _WatchedSmtp:
    """A mixin for Apprise's SMTP session that records the outcome for each recipient."""

    _attempt: _Attempt
    _socket: smtplib.SMTP

    def __enter__(self) -> Any:
        try:
            return super().__enter__()  # type: ignore[misc]
        except OSError as error:
            self._attempt.errors.append(Unavailable(f"no session with the mail server: {error}"))
            raise

    def sendmail(self, sender: str, recipients: list[str], mail: str) -> bool:
        attempt = self._attempt
        due = [address for each in recipients if attempt.is_due(address := parseaddr(each)[1])]
        errors = self._errors_of(sender, due, mail) if due else {}
        for address in due:
            attempt.mailed(address, errors.get(address))
        return True

    def _errors_of(
        self, sender: str, addresses: list[str], mail: str
    ) -> dict[str, Refused | Unavailable]:
        try:
            refused = self._socket.sendmail(sender, addresses, mail)
        except smtplib.SMTPRecipientsRefused as error:
            refused = error.recipients
        except smtplib.SMTPResponseException as error:
            blames_the_mail = isinstance(error, smtplib.SMTPDataError) and error.smtp_code >= 500
            answer = _answer(error.smtp_code, error.smtp_error)
            return dict.fromkeys(addresses, (Refused if blames_the_mail else Unavailable)(answer))
        except (OSError, UnicodeError) as error:
            return dict.fromkeys(addresses, Unavailable(f"the mail was not sent: {error}"))
        return {address: Unavailable(_answer(*answer)) for address, answer in refused.items()}


def _answer(code: int, text: bytes | str) -> str:
    shown = text.decode(errors="replace") if isinstance(text, bytes) else text
    return f"the mail server answered {code} {shown}"
