"""Lets the `notify` sink see the answers that one Apprise service gets.

Apprise has no hook for that: a service reaches `requests` and its SMTP session through its module's
globals. So the service object gets copies of its own methods, in which those two names stand for
watched ones. No module or class is changed, and nothing else in the process is watched.
"""

from collections.abc import Callable
from functools import partial
from inspect import getmodule
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

_CALLS = ("request", "get", "head", "post", "put", "patch", "delete")
_SMTP = "AppriseSMTPController"


def watch(service: Any, on_response: Callable[..., None], smtp: Callable[[type], type]) -> None:
    """`on_response` is a response hook of `requests`, and `smtp` subclasses the SMTP session."""
    original = vars(getmodule(type(service)))
    watched = dict(original)
    if requests := original.get("requests"):
        hooks = {"response": on_response}
        calls = {name: partial(getattr(requests, name), hooks=hooks) for name in _CALLS}
        watched["requests"] = SimpleNamespace(**vars(requests) | calls)
    if _SMTP in original:
        watched[_SMTP] = smtp(original[_SMTP])
    for name, method in vars(type(service)).items():
        if isinstance(method, FunctionType) and method.__globals__ is original:
            copy = FunctionType(
                method.__code__, watched, name, method.__defaults__, method.__closure__
            )
            copy.__kwdefaults__ = method.__kwdefaults__
            setattr(service, name, MethodType(copy, service))
