"""Makes Apprise's services from a `notify` URL.

Given a URL, Apprise imports all of its services, which takes over 20 MB. Given a service, it
imports none. So a service is made from its own module, where the URL's scheme says which that is.
"""

from contextlib import suppress
from importlib import import_module
from typing import Any

from pydantic import SecretStr

from models.extras import require
from models.faults import UserError

# Where a module is not named as its scheme is.
_MODULES = {
    "form": "custom_form",
    "json": "custom_json",
    "xml": "custom_xml",
    "mailto": "email",
    "gchat": "google_chat",
    "hassio": "home_assistant",
    "mmost": "mattermost",
    "pbul": "pushbullet",
    "pover": "pushover",
    "rocket": "rocketchat",
    "signal": "signal_api",
    "tgram": "telegram",
    "workflow": "workflows",
}


def load_service(url: SecretStr) -> Any:
    """An Apprise object, with a service for each URL in this one. Raises UserError."""
    services, text = require("apprise", "notify").Apprise(), url.get_secret_value()
    urls = require("apprise.utils.parse", "notify").parse_urls(text)
    if not (urls and services.add(list(map(_service, urls)))):
        if text.lower().startswith(("http://", "https://")):
            raise UserError(
                "Apprise knows no service at this url; for a webhook of your own, begin it with "
                "json:// (jsons:// for TLS), or use a sink of type http"
            )
        raise UserError(
            "Apprise cannot use this url; write it like slack://TOKEN_A/TOKEN_B/TOKEN_C or "
            "mailto://user:password@host, as `apprise --details` lists them"
        )
    return services


def class_of(scheme: str) -> Any:
    """The service that has this scheme, or None if its name does not lead to it."""
    base = require("apprise", "notify").NotifyBase
    for name in filter(str.isalnum, (scheme, scheme.removesuffix("s"))):
        with suppress(ImportError):
            for each in vars(import_module(f"apprise.plugins.{_MODULES.get(name, name)}")).values():
                is_service = isinstance(each, type) and issubclass(each, base)
                if is_service and each.enabled and scheme in each.schemas(each):
                    return each
    return None


def _service(url: str) -> Any:
    """Or else the URL itself, for Apprise to find any other service for, or to refuse."""
    if kind := class_of(url.partition("://")[0].lower()):
        with suppress(Exception):
            service = kind(**kind.parse_url(url.replace("/#", "/%23")))  # As in `/#channel`.
            return service if service.enabled else url
    return url
