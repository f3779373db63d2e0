"""A hospital's export, and what its headers say."""

import shutil
from pathlib import Path

import numpy as np
import PIL.Image
import pydicom
import pytest
from pydicom import Dataset, uid
from pydicom.fileset import FileSet

from mgscale.datasets import headers
from mgscale.datasets.catalog import announce_skipped, refuse_many_failures, usable
from mgscale.datasets.discover import Sources, load_catalog
from mgscale.datasets.transcode import transcode
from mgscale.errors import InputError


def code(value, **more):
    item = Dataset()
    item.update({"CodeValue": value, **more})
    return [item]


def test_an_export_with_everything_in_it(tmp_path, write):
    original = write(tmp_path / "A" / "0001" / "IM1")
    write(tmp_path / "A" / "0001" / "IM2", PresentationIntentType="FOR PROCESSING")
    write(tmp_path / "A" / "0002" / "TOMO", np.ones((3, 8, 8), np.uint16))
    write(tmp_path / "A" / "0002" / "SLICE", ImageType=["DERIVED", "PRIMARY", "TOMOSYNTHESIS"])
    write(tmp_path / "A" / "0002" / "SYNTH", ImageType=["DERIVED", "PRIMARY", "TOMOSYNTHESIS", "GENERATED_2D"])
    write(tmp_path / "B" / "CHEST", Modality="DX", BodyPartExamined="CHEST")
    write(tmp_path / "B" / "ECHO", Modality="US")
    write(tmp_path / "B" / "SR", SOPClassUID=uid.MammographyCADSRStorage, Rows=None, Columns=None, PixelData=None)
    write(tmp_path / "viewer" / "logo.png")
    FileSet().write(tmp_path)
    (tmp_path / "README.TXT").write_text("Insert the disc.")
    (tmp_path / "._IM1").write_bytes(b"\0\5")
    shutil.copy(original, tmp_path / "B" / "COPY")
    (tmp_path / "B" / "PACKED").write_bytes(transcode(pydicom.dcmread(original), uid.JPEGLSLossless))
    (tmp_path / "B" / "loop").symlink_to(tmp_path)

    images = load_catalog(tmp_path)
    assert {Path(image.name).name: image.problem for image in images} == {
        **dict.fromkeys(["IM1", "SYNTH"], ""),
        "IM2": "it is raw detector data (FOR PROCESSING)",
        "TOMO": "it has several frames, as tomosynthesis does",
        "SLICE": "it is part of a tomosynthesis scan",
        **dict.fromkeys(["CHEST", "ECHO"], "it is not a mammogram"),
        **dict.fromkeys(["SR", "DICOMDIR"], "it is a DICOM file that holds no image"),
        **dict.fromkeys(["COPY", "PACKED"], "it is a copy of another file"),
        "logo.png": "it is a picture without pixel spacing, among DICOM files",
        "README.TXT": "it is not an image file",
    }
    assert not any(image.failed for image in images)
    assert usable(images)[1].notes == ("it is synthesised from tomosynthesis",)


def test_different_images_under_one_uid_are_all_kept(tmp_path, write):
    for name in "abc":
        write(tmp_path / name, SOPInstanceUID="1.2.3")
    assert len(usable(load_catalog(tmp_path))) == 3


@pytest.mark.parametrize(
    ("tags", "field", "value"),
    [
        ({"ImagerPixelSpacing": [0.4, 0.6]}, "spacing_x", 0.6),
        ({"PixelSpacing": [0.3, 0.3]}, "spacing_y", 0.3),
        ({"PixelSpacing": [0.5, 0.5], "EstimatedRadiographicMagnificationFactor": 2}, "spacing_x", 0.25),
        ({"ImageLaterality": None, "Laterality": "R"}, "side", "R"),
        ({"ViewPosition": "", "ViewCodeSequence": code("399368009")}, "view", "MLO"),
        ({"Manufacturer": "Acme", "ManufacturerModelName": "One"}, "scanner", "Acme One"),
        ({"SpecificCharacterSet": "ISO_IR 192", "PatientID": "Жé 1"}, "patient", "Жé 1"),
        ({"SpecificCharacterSet": ["", "ISO 2022 IR 87"], "PatientID": "山田"}, "patient", "山田"),
        ({"ViewCodeSequence": code("G-8310")}, "problem", "it shows a specimen"),
        (
            {"ViewCodeSequence": code("R-10242", ViewModifierCodeSequence=code("R-102D7"))},
            "notes",
            ("it is a magnified or spot view",),
        ),
        ({"Rows": 9000, "Columns": 9000}, "problem", "it has more than 80,000,000 pixels"),
    ],
)
def test_header_fields(tmp_path, write, tags, field, value):
    assert getattr(load_catalog(write(tmp_path / "a.dcm", **tags))[0], field) == value


def test_a_missing_spacing_is_never_guessed(tmp_path, write):
    path = write(tmp_path / "a.dcm", ImagerPixelSpacing=None)
    assert "--spacing" in load_catalog(path)[0].problem
    assert load_catalog(Sources(path, spacing=0.3))[0].spacing_x == 0.3
    assert "a side must be 20 to 600 mm" in load_catalog(Sources(path, spacing=2))[0].problem


def test_a_tiff_stack_is_skipped_but_not_a_tiff_with_a_thumbnail(tmp_path, picture):
    page = PIL.Image.fromarray(picture)
    page.save(tmp_path / "a.tif", save_all=True, append_images=[page])
    page.save(tmp_path / "b.tif", save_all=True, append_images=[page.resize((26, 36))])
    assert [bool(image.problem) for image in load_catalog(Sources(tmp_path, spacing=0.5))] == [True, False]


def test_faulty_files_are_named_and_over_5_percent_are_refused(tmp_path, write, capsys):
    for number in range(19):
        write(tmp_path / f"{number}.dcm")
    for number in range(9):
        (tmp_path / f"{number}.txt").write_text("notes")
    (tmp_path / "empty.dcm").touch()
    refuse_many_failures(images := load_catalog(tmp_path))
    announce_skipped(images)
    assert capsys.readouterr().err.splitlines() == [
        f"Skipped {tmp_path / 'empty.dcm'}: it is empty",
        "Skipped 9 files: it is not an image file",
    ]
    (tmp_path / "text.dcm").write_text("not DICOM")
    with pytest.raises(InputError, match="2 of 21 images failed"):
        refuse_many_failures(load_catalog(tmp_path))


def test_processes_and_threads_read_the_same_headers(tmp_path, write, monkeypatch):
    write(tmp_path / "a.dcm")
    (tmp_path / "b.dcm").touch()
    in_threads = load_catalog(tmp_path)
    monkeypatch.setattr(headers, "_FILES_WORTH_PROCESSES", 1)
    assert load_catalog(tmp_path) == in_threads
