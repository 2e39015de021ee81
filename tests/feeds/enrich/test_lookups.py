import json

import pytest

from feeds.enrich.lookups import LookupPlan, LookupUnusable, row_key
from models.config.feeds import Lookup
from tests.support.routing import Routing

ROWS = {"007": {"max": 4.5, "site": "Zürich"}, "b": {"max": None, "site": "Bern"}}


def parse(content, **options):
    given = {"file": "limits.csv", "key": "id", "fields": {"max": "float", "site": "str"}}
    plan = LookupPlan.of("limits", Lookup.model_validate(given | options))
    return plan.parse(content if isinstance(content, bytes) else content.encode())


CLEAN = "id,max,site\n007,4.5,Zürich\nb,,Bern\n"


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffID;Max;Site\r\n007;4,5;Zürich\r\n;;\r\nb;;Bern\r\n;;\r\n",
        "Fridge limits,,\n,,\nid,max,site\n 007 , 4.5 ,Zürich\nb,,Bern",
        "site,note,id,max\nBern,,b,\nZürich,x,007,4.5\nBern,again,b,\n",
        CLEAN.encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        '[{"id": "007", "max": "4.5", "site": "Zürich"}, {"id": "b", "site": "Bern"}]',
        '{"007": {"max": 4.5, "site": "Zürich"}, "b": {"max": null, "site": "Bern"}}',
        '{"id": "007", "max": 4.5, "site": "Zürich"}\n{"id": "b", "site": "Bern"}\n',
    ],
)
def test_a_file_as_people_save_it_gives_the_same_table(content):
    table = parse(content)
    assert (table.rows, table.version) == (ROWS, parse(CLEAN).version)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("id,max,site\na,warm,x\n", "the row of 'a' has 'warm' for 'max', which is no float"),
        ("id,max,site\na,1,x\na,2,x\n", "'a' has two rows that differ"),
        ("id,max,site\na,1,x\n,2,x\n", "row 2 has no id"),
        ("id,maxx,site\na,1,x\n", "no column 'max'; did you mean 'maxx'?"),
        ("id,max\na,1\n", "no column 'site'; choose from id, max"),
        ("id,max,site\na,1,x\nb,2\n", "line 3"),
        ("id,max,site\n" + "a,x,y\n" * 9, "And 4 more"),
        ('[{"id": "a", "max": 1, "site": "x"}, {"id": "b", "ma', ""),
        ("<html>Please log in</html>", ""),
        (" \n", "empty"),
        (b"PK\x03\x04workbook", "save it as CSV"),
    ],
)
def test_a_doubtful_file_is_refused_whole(content, expected):
    with pytest.raises(LookupUnusable, match=r"'limits': limits\.csv: ") as raised:
        parse(content)
    assert expected in str(raised.value)


def test_a_spreadsheets_day_number_is_not_taken_for_a_time_in_1970():
    with pytest.raises(LookupUnusable, match="line 2: since '45371'"):
        parse("id,since\na,45371\n", fields={"since": "time"})


def test_a_fields_own_options_apply():
    fields = {"max": {"type": "float", "from": "Max (C)", "missing": ["n/a"], "default": 8}}
    assert parse("id,Max (C)\na,n/a\nb,3\n", fields=fields).rows == {
        "a": {"max": 8},
        "b": {"max": 3},
    }


@pytest.mark.parametrize("content", ["id,max,site\n", "[]"])
def test_a_lookup_may_have_no_rows(content):
    assert parse(content).rows == {}


def test_a_bare_list_of_keys():
    assert parse("id\nb\na\n", fields={}).rows == {"a": {"id": "a"}, "b": {"id": "b"}}


def test_a_zone_is_named_by_its_key_or_name_or_id_or_number():
    circle = {"geometry": {"type": "Point", "coordinates": [0, 0]}, "properties": {"radius": 1}}
    named = circle | {"properties": {"radius": 1, "name": "gate", "code": 7}}

    def names(*features, key=None):
        content = json.dumps({"type": "FeatureCollection", "features": features})
        table = parse(content, format="geojson", key=key, fields={})
        return [zone.value["name"] for zone in table.zones]

    assert names(named, circle | {"id": 12}, circle) == ["gate", "12", "zone 3"]
    assert names(named, key="code") == ["7"]
    with pytest.raises(LookupUnusable, match="a feature has no 'code'"):
        names(circle, named, key="code")


def test_keys_of_several_columns_never_run_together():
    assert row_key("a/b", "c") != row_key("a", "b/c")
    assert row_key("a", None) is None


@pytest.mark.parametrize("records", ["units", "units.{id}"])
def test_rows_by_name_within_a_wrapper_may_reduce_a_list(records):
    routing = Routing(f"""
        lookups:
          limits:
            file: limits.json
            format: {{json: {{records: "{records}"}}}}
            key: id
            fields: {{top: {{type: int, from: "limits[*]", reduce: max}}}}
        feeds:
          f: {{from: line, fields: {{id: str}}, enrich: {{it: {{lookup: limits, by: id}}}}}}
    """)
    routing.set_lookup("limits", {"units": {"a": {"limits": [4, 8]}, "b": {"limits": [2]}}})
    assert routing.one({"id": "a"}).data["it"]["top"] == 8
