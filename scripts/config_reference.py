"""Writes the config's JSON Schema, and the reference tables, from the config models."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from models.config import Config
from models.times import format_duration

ROOT = Path(__file__).parent.parent
SCHEMA_FILE = ROOT / "config" / "headwater.schema.json"
REFERENCE_FILE = ROOT / "docs" / "config.md"
MARKER = "<!-- The rest is written by `python -m scripts.config_reference`. -->\n"

Schema = dict[str, Any]

_KINDS = {
    "string": "text",
    "integer": "whole number",
    "number": "number",
    "boolean": "true or false",
}
_NAMED_KINDS = ("duration", "size", "distance", "host:port", "expression")


def config_schema() -> Schema:
    schema = Config.model_json_schema()
    for section in [schema, *schema["$defs"].values()]:
        for field in section.get("properties", {}).values():
            _write_default_as_users_do(field)
            _allow_variables(field)
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | _any_of(schema)


def schema_text() -> str:
    return json.dumps(config_schema(), indent=1) + "\n"


def reference_text() -> str:
    schema = config_schema()
    sections = {"Config": schema} | {
        name: schema["$defs"][name] for name in _in_order(schema, schema)
    }
    introduction = REFERENCE_FILE.read_text().partition(MARKER)[0]
    return introduction + MARKER + "".join(_table(*section) for section in sections.items())


def _choices(field: Schema) -> list[Schema]:
    options = field.get("anyOf") or field.get("oneOf")
    return [choice for option in options for choice in _choices(option)] if options else [field]


def _write_default_as_users_do(field: Schema) -> None:
    titles = {choice.get("title") for choice in _choices(field)}
    default = field.get("default")
    if type(default) is int and "duration" in titles:
        field["default"] = format_duration(default)
    elif type(default) is int and "size" in titles:
        units = (
            ("GB", 10**9),
            ("MB", 10**6),
            ("MiB", 2**20),
            ("kB", 10**3),
            ("KiB", 2**10),
            ("B", 1),
        )
        field["default"] = next(f"{default // n}{unit}" for unit, n in units if default % n == 0)
    elif isinstance(default, list) and "host:port" in titles:
        field["default"] = ":".join(map(str, default))


def _allow_variables(field: Schema) -> None:
    """A number or a flag may be written as ${VARIABLE}."""
    if any(
        choice.get("type") in ("integer", "number", "boolean") or "enum" in choice
        for choice in _choices(field)
    ):
        kept = {name: field.pop(name) for name in ("default", "description") if name in field}
        choices = [dict(field), {"type": "string", "pattern": r"\$\{"}]
        field.clear()
        field.update(kept, anyOf=choices)


def _any_of(node: Any) -> Any:
    """A plugin's sink fits any sink's mapping, which `oneOf` would call an error."""
    if isinstance(node, dict):
        return {
            "anyOf" if k == "oneOf" else k: _any_of(v)
            for k, v in node.items()
            if k != "discriminator"
        }
    return [_any_of(item) for item in node] if isinstance(node, list) else node


def _in_order(node: Any, root: Schema, seen: set[str] | None = None) -> Iterator[str]:
    seen = set() if seen is None else seen
    if isinstance(node, dict) and (name := node.get("$ref", "").rpartition("/")[2]):
        if name not in seen:
            seen.add(name)
            yield name
            yield from _in_order(root["$defs"][name], root, seen)
    elif isinstance(node, dict | list):
        children = [v for k, v in node.items() if k != "$defs"] if isinstance(node, dict) else node
        for child in children:
            yield from _in_order(child, root, seen)


def _table(name: str, section: Schema) -> str:
    lines = [f"\n## {name}\n", "| Key | Takes | Default | Meaning |", "|---|---|---|---|"]
    for key, field in section["properties"].items():
        default = field.get("default")
        shown = "" if default in (None, {}, []) else f"`{json.dumps(default).strip(chr(34))}`"
        shown = "required" if key in section.get("required", ()) else shown
        meaning = " ".join(field.get("description", "").split()).replace("|", r"\|")
        lines.append(f"| `{key}` | {_takes(field)} | {shown} | {meaning} |")
    return "\n".join(lines) + "\n"


def _takes(field: Schema) -> str:
    if field.get("title") in _NAMED_KINDS:
        return str(field["title"])
    if "anyOf" in field:
        real = (
            c
            for c in field["anyOf"]
            if c.get("type") != "null" and "\\$" not in c.get("pattern", "")
        )
        return ", ".join(dict.fromkeys(map(_takes, real)))
    if name := field.get("$ref", "").rpartition("/")[2]:
        return f"[{name}](#{name.lower()})"
    if values := field.get("enum") or ([field["const"]] if "const" in field else None):
        return ", ".join(f"`{json.dumps(value).strip(chr(34))}`" for value in values)
    if field.get("type") == "array":
        return f"a list of {_takes(field.get('items', {}))}"
    if field.get("type") == "object":
        inner = field.get("additionalProperties") or next(
            iter(field.get("patternProperties", {}).values()), {}
        )
        return f"by name: {_takes(inner if isinstance(inner, dict) else {})}"
    return (
        "path" if field.get("format") == "path" else _KINDS.get(str(field.get("type")), "any value")
    )


if __name__ == "__main__":
    SCHEMA_FILE.write_text(schema_text())
    REFERENCE_FILE.write_text(reference_text())
