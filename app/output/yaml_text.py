"""Values as the YAML that a user would write."""

import io
import sys
from typing import Any

from ruamel.yaml import YAML


def yaml_text(value: Any, *, one_line: bool = False) -> str:
    yaml, stream = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style = one_line
    yaml.width = sys.maxsize
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.representer.ignore_aliases = lambda _: True
    yaml.dump(value, stream)
    return stream.getvalue().removesuffix("\n").removesuffix("\n...")


def definition_text(rule: dict[str, Any]) -> str:
    """A line for each setting, and for each step of a pattern."""
    lines = []
    for name, value in rule.items():
        if name == "pattern" and isinstance(value, list):
            lines += ["pattern:", *(f"  - {yaml_text(step, one_line=True)}" for step in value)]
        elif isinstance(value, dict | list):
            lines.append(f"{name}: {yaml_text(value, one_line=True)}")
        else:
            lines.append(yaml_text({name: value}))
    return "\n".join(lines)
