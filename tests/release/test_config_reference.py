import json

import jsonschema
import pytest

from models.config.document import Document
from scripts import config_reference
from scripts.config_reference import REFERENCE_FILE, SCHEMA_FILE

EXAMPLES = [f for f in sorted(SCHEMA_FILE.parent.glob("*.yaml")) if ".test" not in f.suffixes]


def test_the_schema_and_the_reference_are_up_to_date():
    remedy = "run python -m scripts.config_reference"
    assert SCHEMA_FILE.read_text() == config_reference.schema_text(), remedy
    assert REFERENCE_FILE.read_text() == config_reference.reference_text(), remedy


def test_every_key_is_described():
    schema = config_reference.config_schema()
    sections = {"Config": schema, **schema["$defs"]}

    assert [
        f"{name}.{key}"
        for name, section in sections.items()
        for key, field in section["properties"].items()
        if not field.get("description")
    ] == []


@pytest.mark.parametrize("file", EXAMPLES, ids=lambda file: file.stem)
def test_an_editor_accepts_each_example_and_marks_a_slip(file):
    validator = jsonschema.Draft202012Validator(json.loads(SCHEMA_FILE.read_text()))
    tree = Document.read(file).tree

    assert [error.message for error in validator.iter_errors(tree)] == []
    assert not validator.is_valid(tree | {"rule": {}})
