import pytest

from feeds.inference.faults import Unfit
from feeds.inference.labels import names_of

NAMES = ["cat", "red fox", "café"]


@pytest.fixture
def read(tmp_path):
    def names(content, classes=(0, 1, 2)):
        file = tmp_path / "labels.txt"
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return list(names_of(classes, file, {}).values())

    return names


@pytest.mark.parametrize(
    "content",
    [
        "cat\nred fox\ncafé",
        "\ufeffcat \r\n\r\n red fox\r\ncafé\r\n\r\n\x1a",
        "cat\rred fox\rcafé\r".encode("utf-16"),
        "cat\nred fox\ncafé\n".encode("cp1252"),
        "0 cat\n1 red fox\n2 café\n",
        "2: café\n0: cat\n1: 'red fox'\n",
        "1. cat\n2. red fox\n3. café\n",
        'id;name\n0;cat\n1;"red fox"\n2;café\n;\n',
        'Label\n"cat",\n"red fox",\n"café",\n',
        "# Trained in May\ncat\nred fox\ncafé\n",
        "cat, red fox, café\n",
        "cat,0\ncafé,2\nred fox,1\n",
        "0.0,cat\n1.0,red\u00a0fox\n2.0,café\n",
        "Our classes\n\ndisplay_name,mid,index\ncafé,/m/2,2\ncat,/m/0,0\nred fox,/m/1,1\n",
        "label\tname\n0\tcat\n1\tred fox\n2\tcafé\n",
        '```json\n["cat", "red fox", "café"]\n```',
        '// ours\n["cat", "red fox",\n"café"]',
        "n02123045 cat\nn02119022 red fox\nn07920052 café\n",
        '["cat", "red fox", "caf\\u00e9"]',
        "{0: 'cat',\n 1: 'red fox',\n 2: 'café'}",
        '{"red fox": 1, "cat": 0, "café": 2}',
        '{"0": ["n1", "cat"], "1": ["n2", "red fox"], "2": ["n3", "café"]}',
        '{"depth": 3, "id2label": {"0": "cat", "1": "red fox", "2": "café"}}',
    ],
)
def test_labels_as_people_save_them(read, content):
    assert read(content) == NAMES


@pytest.mark.parametrize(
    "names",
    [
        ["1 person", "2 people", "3 people"],
        ["0", "1", "2"],
        ["label", "#2", "a, b"],
        ["[noise]", "a", "[b]"],
    ],
)
def test_names_that_only_look_like_something_else(read, names):
    assert read("\n".join(names)) == names


def test_numbers_name_the_classes_of_a_model_that_has_its_own(read):
    assert read("7 c\n2 a\n5 b\n9 unseen\n", classes=(2, 5, 7)) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("background\ncat\nred fox\ncafé", "if 'background' is no class of it, remove that"),
        ("", "has 0 names, and the model has 3 classes"),
        ("0: a\n1: b\n1: c", "have one number"),
        ("0: a\n1: b\n7: c", "those run from 0 to 2"),
        ("[" * 9999 + "]" * 9999, "begin like JSON"),
        ('{"0": "a", "1": null, "2": "c"}', "begin like JSON"),
        ("id,name\n0,a\n1,\n2,c", "has an empty name"),
        (b"PK\x03\x04\0\0a workbook", "not plain text"),
    ],
    ids=lambda each: repr(each[:20]),
)
def test_labels_that_do_not_fit_are_refused(read, content, words):
    with pytest.raises(Unfit, match=words):
        read(content)


def test_the_models_metadata_names_them_unless_the_step_does():
    metadata = {"names": "{0: 'a', 1: 'b'}"}
    assert names_of((0, 1), None, metadata) == {0: "a", 1: "b"}
    assert names_of((0, 1), ["c", "d"], metadata) == {0: "c", 1: "d"}
