import gzip
import io
import zipfile
from datetime import UTC, date, datetime, time

import pytest
import xlsxwriter

from feeds.enrich.lookups import LookupPlan, LookupUnusable
from feeds.infer.formats import guess_format
from models.config.feeds import Lookup
from tests.support.decoding import data, decode, envelope, outline, refusal, times

FIELDS = {"id": "str", "temp": "float"}
LAYOUTS = {datetime: "dd/mm/yyyy hh:mm", date: "mm-dd-yy", time: "hh:mm"}


def workbook(*, edit=None, options=None, **sheets):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"in_memory": True, **(options or {})}) as book:
        styles = {kind: book.add_format({"num_format": it}) for kind, it in LAYOUTS.items()}
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                for column, cell in enumerate(row):
                    sheet.write(number, column, cell, styles.get(type(cell)))
        if edit:
            edit(book)
    return file.getvalue()


def test_a_sheet_as_people_lay_it_out():
    rows = [
        [],
        [None, "Fridges, March"],
        [None, "ID", "Temp (°C)", "Note"],
        [None, 7, 4.5, 'a "b"\nc'],
    ]
    rows += [[], [None, "007", "21,5"], [None, 12345678901234, 1.234], [None, "d", 0.1 + 0.2]]
    assert data(workbook(Log=rows), "xlsx", fields=FIELDS) == [
        {"id": "7", "temp": 4.5},
        {"id": "007", "temp": 21.5},
        {"id": "12345678901234", "temp": 1.234},
        {"id": "d", "temp": 0.3},
    ]


@pytest.mark.parametrize("options", [{}, {"date_1904": True}])
def test_dates_are_what_the_cells_hold_whatever_they_show(options):
    rows = [
        ["at", "day", "hour"],
        [datetime(2026, 2, 1, 13, 0, 1), date(2026, 2, 1), time(13, 0, 1)],
    ]
    sent, fields = workbook(Log=rows, options=options), {"day": "time"}
    assert data(sent, "xlsx", fields=fields) == [{"day": datetime(2026, 2, 1, tzinfo=UTC)}]
    for stamp in ("at", ["day", "hour"]):
        local = {"field": stamp, "zone": "Europe/Berlin"}
        assert times(sent, "xlsx", fields={"at": "str"}, time=local) == ["2026-02-01T12:00:01.000Z"]


def test_a_formula_is_its_result_an_error_flags_and_a_merged_cell_is_in_each_of_its_rows():
    def edit(book):
        sheet = book.worksheets()[0]
        sheet.merge_range("A2:A3", "a")
        sheet.write_formula("B2", "=2+2", None, 4)
        sheet.write_formula("B3", "=1/0", None, "#DIV/0!")

    rows = decode(workbook(Log=[["id", "temp"]], edit=edit), "xlsx", fields=FIELDS)
    assert [(*row.data.values(), row.flags) for row in rows] == [
        ("a", 4.0, ()),
        ("a", None, ("invalid:temp",)),
    ]


def test_every_sheet_with_the_columns_is_read_unless_some_are_named():
    sheets = {name: [["id", "temp"], [name, 1]] for name in ("May", "June", "Old")}
    sent = workbook(Notes=[["id"], ["x"]], **sheets, edit=lambda book: book.worksheets()[3].hide())
    assert outline(decode(sent, "xlsx", fields=FIELDS), "id") == ["May", "June"]
    assert outline(decode(sent, {"xlsx": {"sheet": "Old"}}, fields=FIELDS), "id") == ["Old"]
    assert "did you mean 'June'" in refusal(sent, {"xlsx": {"sheet": "june"}}, fields=FIELDS)
    assert "choose with `sheet`" in refusal(sent, {"xlsx": {"header": False}}, fields=FIELDS)


def test_a_bad_row_names_its_place_and_its_letter_can_be_sent_again():
    rows = [[], ["id", "at"], ["a", datetime(2026, 1, 1)], ["b", "01/02/2026"]]
    good, bad = decode(workbook(Log=rows), "xlsx", fields={"id": "str"}, time="at")
    assert good.data == {"id": "a"} and bad.reason.startswith("sheet 'Log', row 4: at '01/02/2026'")
    mended = {"field": "at", "format": "%d/%m/%Y"}
    assert times(bad.payload, "xlsx", fields=FIELDS, time=mended) == ["2026-02-01T00:00:00.000Z"]


def test_workbooks_within_archives_are_read_and_other_formats_name_the_way_out():
    sent, file = workbook(Log=[["id", "temp"], ["a", 1]]), io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("a.xlsx", sent)
        archive.writestr("b.xlsx.gz", gzip.compress(sent))
    assert outline(decode(file.getvalue(), "xlsx", fields=FIELDS), "id") == ["a", "a"]
    assert guess_format(sent, envelope()) == "xlsx"
    assert "use `format: xlsx`" in refusal(sent, "csv", fields=FIELDS)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda sent: sent[: len(sent) // 2], "damaged or cut short"),
        (lambda sent: sent[:900] + bytes(2000) + sent[2900:], "damaged or cut short"),
        (lambda sent: b"\xd0\xcf\x11\xe0" + sent, "old .xls, or has a password"),
        (lambda sent: workbook(Log=[]), "empty"),
        (lambda sent: workbook(Log=[["a", "b"], [1, 2]]), "no row names the columns"),
    ],
)
def test_what_cannot_be_read_is_one_letter_with_its_cause(damage, cause):
    assert cause in refusal(damage(workbook(Log=[["id", "temp"], ["a", 1]])), "xlsx", fields=FIELDS)


def test_a_lookup_takes_a_workbook_and_one_bad_cell_refuses_it():
    lookup = Lookup.model_validate({"file": "a.xlsx", "key": "id", "fields": {"max": "float"}})
    plan, rows = LookupPlan.of("limits", lookup), [["ID", "Max (C)"], [7, 8], ["b", -18.5]]
    assert plan.parse(workbook(Limits=rows)).rows == {"7": {"max": 8.0}, "b": {"max": -18.5}}
    with pytest.raises(LookupUnusable, match="the row of 'c' has 'cold'"):
        plan.parse(workbook(Limits=[*rows, ["c", "cold"]]))
