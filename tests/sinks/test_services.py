"""A `notify` URL gives the service that Apprise would make of it, without all the others."""

import subprocess
import sys

import apprise
import pytest
from pydantic import SecretStr

from agents.sinks.services import _MODULES, class_of, load_service

URLS = [
    "json://u:p@127.0.0.1:1/page?+X-Key=1&retry=2",
    "FORMS://127.0.0.1/a, xml://127.0.0.1/b",
    "slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ/#shop/@ann",
    "mailtos://u:p@example.com?to=a@example.com,b@example.com",
    "tgram://123456789:abcdefg_hijklmnop/100",
    "pagerduty://key@api",
    "ntfys://127.0.0.1/shop",
]


def test_each_scheme_leads_to_its_own_service_or_to_none():
    known = apprise.NotificationManager()
    found = {scheme: class_of(scheme) for scheme in known.schemas()}
    assert all(it in (None, known[scheme]) for scheme, it in found.items())
    assert all(found[scheme] for scheme in _MODULES)
    assert [class_of(it) for it in ("", "base", "https", "a.b")] == [None] * 4


@pytest.mark.parametrize("url", [*URLS, "https://hooks.slack.com/services/T1/B2/c3"])
def test_it_is_the_service_that_apprise_makes(url):
    def described(services):
        return [(type(it), it.url(), len(it), it.tags) for it in services]

    assert described(load_service(SecretStr(url))) == described(apprise.Apprise(url)) != []


def test_no_other_service_is_imported_even_to_send(receiver):
    script = f"""
import sys
from pydantic import SecretStr
from agents.sinks.services import load_service
from agents.sinks.targets import Notification, send_to_targets
[load_service(SecretStr(url)) for url in {URLS}]
services = load_service(SecretStr("json://{receiver.address}"))
assert send_to_targets(services, Notification("a", "b", "info", {{}}), None, set(), "").reached
assert "apprise.plugins.discord" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
