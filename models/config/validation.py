"""Pydantic's errors as faults: a path in the user's file, the problem and a remedy."""

from collections.abc import Iterator
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from models.faults import Fault, KeyPath, closest, suggest

_WRONG_KIND = {
    "dict_type": "a mapping of keys and values",
    "model_type": "a mapping of keys and values",
    "model_attributes_type": "a mapping of keys and values",
    "list_type": "a list",
    "string_type": "text",
    "path_type": "a path",
    "int_type": "a whole number",
    "int_parsing": "a whole number",
    "float_type": "a number",
    "float_parsing": "a number",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
}


def explain(error: ValidationError, model: type[BaseModel], tree: Any) -> list[Fault]:
    """A value that fits no member of a union fails each; keep the most telling failures."""
    found = [(detail, _fault(detail, model, tree)) for detail in error.errors()]
    vague = {*_WRONG_KIND, "literal_error"}
    telling = [fault.path for detail, fault in found if detail["type"] not in vague]
    faults: dict[tuple[KeyPath, str], Fault] = {}
    for detail, fault in found:
        if detail["type"] not in vague:
            faults[fault.path, fault.problem] = fault
        elif not any(path[: len(fault.path)] == fault.path for path in telling):
            faults.setdefault((fault.path, ""), fault)
    # A misspelt key is one fault, though the key that was meant is missing too.
    meant = {(*fault.path[:-1], fault.meant) for fault in faults.values() if fault.meant}
    return [
        fault
        for fault in faults.values()
        if fault.kind != "missing_key" or (*fault.path, *fault.names) not in meant
    ]


def _fault(detail: ErrorDetails, model: type[BaseModel], tree: Any) -> Fault:
    kind, context, last = detail["type"], detail.get("ctx", {}), detail["loc"][-1:]
    path = _path_in(tree, detail["loc"][:-1] if kind == "missing" else detail["loc"])
    if kind == "extra_forbidden":
        key, known = str(last[0]), _keys_beside(model, detail["loc"][:-1])
        meant, remedy = closest(key, known), suggest(key, known)
        if detail["input"] is None and not meant:
            remedy = f"quote a value that holds a comma, or {remedy}"
        problem = f"unknown key {last[0]!r}"
        return Fault(path, problem, remedy, kind="unknown_key", names=(key,), meant=meant)
    if kind == "missing":
        return _missing(path, str(last[0]))
    if kind == "union_tag_invalid":
        known = {tag.strip(" '") for tag in context["expected_tags"].split(",")}
        problem = f"unknown type {context['tag']!r}"
        return Fault((*path, "type"), problem, suggest(context["tag"], known))
    if kind == "union_tag_not_found":
        return _missing(path, "type")
    if kind == "value_error":
        return Fault(path, str(context["error"]))
    if kind == "literal_error":
        return Fault(path, f"{detail['input']!r} is not allowed", f"use {context['expected']}")
    if kind in _WRONG_KIND:
        if detail["input"] is None:
            return Fault(path, "has no value", f"give it {_WRONG_KIND[kind]}, or remove it")
        hint = "; text that starts with a brace or bracket needs quotes" * (kind == "string_type")
        return Fault(path, "is the wrong kind of value", f"give it {_WRONG_KIND[kind]}{hint}")
    return Fault(path, detail["msg"].replace("Input should", "must", 1))


def _missing(path: KeyPath, key: str) -> Fault:
    return Fault(path, f"{key!r} is missing", "add it", kind="missing_key", names=(key,))


def _path_in(tree: Any, location: tuple[str | int, ...]) -> KeyPath:
    """Drop the parts of a location that name a union's member and not a key."""
    path: list[str | int] = []
    for part in location:
        if part in (
            tree if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ()
        ):
            path.append(part)
            tree = tree[part]
    return tuple(path)


def _keys_beside(model: type[BaseModel], location: tuple[str | int, ...]) -> set[str]:
    models = [model]
    for part in location:
        fields = [field for each in models if (field := _fields(each).get(part))]
        tagged = [m for m in models if part == m.__name__ or part in _tags(m)]
        models = tagged or [m for field in fields for m in _models_in(field.annotation)] or models
    return {str(key) for each in models for key in _fields(each)}


def _fields(model: type[BaseModel]) -> dict[str | int, Any]:
    return {field.alias or name: field for name, field in model.model_fields.items()}


def _tags(model: type[BaseModel]) -> tuple[Any, ...]:
    field = model.model_fields.get("type")
    return get_args(field.annotation) if field else ()


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
