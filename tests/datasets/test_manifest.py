"""Manifests as people save them."""

import csv
import io
import re
import zipfile
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mgscale.datasets import table
from mgscale.datasets.discover import load_catalog
from mgscale.datasets.manifest import write_manifest
from mgscale.errors import InputError

CLEAN = """image,patient,side,view,spacing_x,spacing_y,split,lesion,pathology,x,y,width,height,mask,density
in/a.png,007,L,CC,0.5,0.4,train,mass,malignant,10.5,20,30,40,,B
in/a.png,007,L,CC,0.5,0.4,train,calcification,,,,,,in/mask.png,B
in/b.dcm,12,R,MLO,,,test,none,,,,,,,
in/c.dcm,,,,,,,,,,,,,,
"""
SAVED = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace("0.", "0,"),
    "tabs": CLEAN.replace(",", "\t"),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "spaces": CLEAN.replace(",", " , ").replace("spacing_", "Spacing "),
    "letter case": re.sub(r"in/[\w.]+", lambda path: path[0].lower(), CLEAN.upper(), flags=re.IGNORECASE),
    "words": CLEAN.replace(",L,", ",LEFT,").replace("train", "Training").replace(",B\n", ",2\n"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "a title": "Study 7, read in May\n\n" + CLEAN,
    "backslashes": CLEAN.replace("/", "\\"),
    "a repeated row": CLEAN + CLEAN.splitlines()[1],
}


@pytest.fixture
def read(tmp_path, write):
    mask = np.zeros((360, 260), np.uint8)
    mask[50:60, 70:90] = 1
    for name, pixels in [("a.png", None), ("b.dcm", None), ("c.dcm", None), ("mask.png", mask)]:
        write(tmp_path / "in" / name, pixels)

    def read(text):
        (tmp_path / "m.csv").write_bytes(text.encode())
        return facts(tmp_path / "m.csv")

    return read


def facts(path):
    return [replace(image, name="", row=0) for image in load_catalog(path)]


def write_xlsx(path, merged="", **sheets):
    """The least that makes a workbook. As in a spreadsheet, what looks like a number is one."""

    def cell(text):
        number = text.replace(".", "").isdigit() and not text.startswith("00")
        return f"<c><v>{text}</v></c>" if number else f'<c t="inlineStr"><is><t>{text}</t></is></c>'

    schema = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    entries = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
    links = "".join(f'<Relationship Id="{n}" Type="{schema}/worksheet" Target="worksheets/{n}.xml"/>' for n in sheets)
    with zipfile.ZipFile(path, "w") as book:
        start = f'<Relationship Id="a" Type="{schema}/officeDocument" Target="xl/workbook.xml"/>'
        book.writestr("_rels/.rels", f"<Relationships>{start}</Relationships>")
        book.writestr("xl/workbook.xml", f'<workbook xmlns:r="{schema}"><sheets>{entries}</sheets></workbook>')
        book.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        for name, text in sheets.items():
            rows = "".join(f"<row>{''.join(map(cell, line.split(',')))}</row>" for line in text.splitlines())
            merges = f'<mergeCells><mergeCell ref="{merged}"/></mergeCells>' if merged else ""
            book.writestr(f"xl/worksheets/{name}.xml", f"<worksheet><sheetData>{rows}</sheetData>{merges}</worksheet>")
    return path


def test_a_clean_manifest(read):
    marked, normal, unread = read(CLEAN)
    assert (marked.patient, marked.spacing_y, marked.width, marked.density) == ("007", 0.4, 260, "B")
    assert [(x.pathology, x.box) for x in marked.lesions] == [
        ("malignant", (10.5, 20, 40.5, 60)),
        ("", (70, 50, 90, 60)),
    ]
    assert (normal.patient, normal.side, normal.spacing_x, normal.fully_located) == ("12", "R", 0.5, True)
    assert (unread.patient, unread.side, unread.annotated) == ("P", "L", False)


@pytest.mark.parametrize("form", SAVED)
def test_any_saved_form_reads_as_the_clean_one(read, form):
    assert read(SAVED[form]) == read(CLEAN)


def test_workbooks_parquet_and_our_own_output_read_the_same(tmp_path, read):
    pq.write_table(pa.Table.from_pylist(list(csv.DictReader(io.StringIO(CLEAN)))), tmp_path / "m.parquet")
    write_xlsx(tmp_path / "manifest.xlsx", Notes="read in May", Data=f"Study 7\n{CLEAN}")
    write_manifest(clean := read(CLEAN), tmp_path / "out" / "m.csv")
    assert facts(tmp_path) == facts(tmp_path / "m.parquet") == facts(tmp_path / "out" / "m.csv") == clean
    with pytest.raises(InputError, match="each of the sheets A, B"):
        facts(write_xlsx(tmp_path / "two.xlsx", A=CLEAN, B=CLEAN))


def test_ids_keep_their_zeros_and_ignore_letter_case(read):
    rows = "image,patient\nin/a.png,{}\nin/b.dcm,{}\nin/c.dcm,{}"
    assert [image.patient for image in read(rows.format("007", "07", "7"))] == ["007", "07", "7"]
    assert [image.patient for image in read(rows.format("Pé", "pé", "PE\u0301"))] == ["Pé"] * 3


def test_a_merged_cell_holds_for_each_of_its_rows(tmp_path, read):
    path = write_xlsx(tmp_path / "m.xlsx", merged="B2:B3", Data="image,patient\nin/b.dcm,7\nin/c.dcm,")
    assert [image.patient for image in facts(path)] == ["7", "7"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("image,", "file,", "row 1, column image"),
        ("pathology", "patology", "row 1, column patology: .* Rename it to pathology"),
        ("malignant", "bad", "row 2, column pathology: 'bad' is not one of benign, malignant"),
        ("10.5", "ten", "row 2, column x"),
        ("10.5", '"1,050"', "row 2, column x: .* thousands"),
        ("10.5", "300", "row 2, column x: the box lies outside"),
        ("30,40", "30,", "row 2, column height"),
        ("30,40", "-30,40", "row 2, column width"),
        ("10.5,20,30,40", "0.1,0.2,0.3,0.4", "row 2, column width: .* shares"),
        ("0.5,0.4,train,mass", "50,50,train,mass", "row 2, column spacing_x"),
        ("train,calc", "test,calc", "row 3, column split"),
        ("calcification,,,,,,in/mask.png", "none,,,,,,", "row 3, column lesion"),
        ("mask.png", "gone.png", "row 3, column mask: .* does not exist"),
        ("none,", "none,benign", "row 4, column lesion"),
        ("in/c.dcm,", ",P", "row 5, column image"),
    ],
)
def test_a_fault_is_refused_with_its_row_and_column(read, old, new, message):
    with pytest.raises(InputError, match=message):
        read(CLEAN.replace(old, new, 1))


@pytest.mark.parametrize("name", ["m.csv", "m.xlsx", "m.parquet"])
def test_a_file_that_is_no_table_is_refused(tmp_path, name):
    (tmp_path / name).write_bytes(b"\xfe\xff junk")
    with pytest.raises(InputError, match=name):
        load_catalog(tmp_path / name)


def test_too_many_rows_are_refused(tmp_path):
    (tmp_path / "m.csv").write_text("image\n" + "a\n" * (table.MAX_ROWS + 1))
    with pytest.raises(InputError, match="more than 2,000,000 rows"):
        load_catalog(tmp_path / "m.csv")


@given(
    st.lists(st.tuples(st.text('07aé ,;"\n').map("0{}a".format), st.integers(-99_999, 99_999)), min_size=1),
    st.sampled_from([",.", ";,", ";.", "\t.", "\t,"]),
)
def test_ids_and_numbers_survive_any_dialect(tmp_path_factory, rows, marks):
    path = tmp_path_factory.getbasetemp() / "dialect.csv"
    with path.open("w", encoding="utf-8", newline="") as stream:
        cells = [(text, f"{number / 100:.2f}".replace(".", marks[1])) for text, number in rows]
        csv.writer(stream, delimiter=marks[0]).writerows([("ID", "X"), *cells])
    parsed = table.read_table(path, ("id", "x"), "id")
    assert [(row.text("id"), row.number_in("x")) for row in parsed] == [(text, number / 100) for text, number in rows]
