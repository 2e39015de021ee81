"""What a failing `notify` sink says names no token, and no address from a lookup."""

from unittest.mock import Mock

import pytest
from pydantic import SecretStr

from agents.sinks.interface import Unavailable
from agents.sinks.owed import OwedMessages
from agents.sinks.resending import Resender
from agents.sinks.secrets import Redactor
from agents.sinks.targets import TargetFailure, TargetResults
from tests.sinks.making import Rig, alert


def rig_of(url):
    return Rig({"type": "notify", "from": "alerts", "url": url})


@pytest.mark.parametrize(
    "url",
    [
        "slack://S3CR3T/BBBB/CCCC",
        "pagerduty://key@S3CR3T",
        "tgram://123456:S3CR3T/7",
        "ntfy://S3CR3T",
    ],
)
def test_a_token_in_the_place_of_a_host_is_hidden(url):
    of_a_row = Redactor(rig_of("json://hq").plan.sink, SecretStr(url))
    for redact in (Redactor(rig_of(url).plan.sink), of_a_row):
        assert redact("404: S3CR3T is unknown") == "404: *** is unknown"


def test_a_real_host_is_shown():
    redact = Redactor(rig_of("json://pager.example:8080/S3CR3T").plan.sink)
    assert redact("pager.example:8080 has no S3CR3T") == "pager.example:8080 has no ***"


async def test_a_redriven_letter_that_misses_one_of_a_rows_mailboxes_does_not_name_it():
    [event] = rig_of("json://hq").events([alert()])  # Like a letter, it is bound to no address.
    owed, progress, own, of_the_row = OwedMessages(), Mock(), Mock(), Mock(redact=str)
    failure = TargetFailure("ann@shop.example", Unavailable("mailbox full"))
    owed.add([event], TargetResults(failures={"mail-1/ann": failure}))
    owed.targets["mail-1/ann"].due_at = float("inf")
    progress.task.share.return_value = owed
    await Resender(Mock(), own, progress, lambda _: (Mock(), of_the_row)).resend()
    _, [problem] = own.reporter.hold.call_args.args
    assert "mailbox full" in problem.what and "ann@" not in problem.what
    assert "the lookup" in problem.remedy
