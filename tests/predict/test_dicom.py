"""The Segmentation and the Secondary Capture."""

import shutil
import subprocess

import cv2
import highdicom as hd
import numpy as np
import pytest
from commands import mgscale, read_rows
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pydicom import Dataset, dcmread, uid
from pydicom.encaps import encapsulate
from pydicom.pixels import get_decoder

from mgscale.predict.dicom import _run_lengths

KINDS = ("segmentation", "overlay")
needs_dciodvfy = pytest.mark.skipif(not shutil.which("dciodvfy"), reason="dciodvfy (dicom3tools) is not on PATH")


def faults(path):
    checked = subprocess.run(["dciodvfy", path], capture_output=True, text=True, errors="replace", check=False)
    lines = (checked.stdout + checked.stderr).splitlines()
    assert {"MammographyImageForPresentation", "Segmentation", "SCImage"} & set(lines)
    return [line for line in lines if line.startswith(("Error", "Abort"))]


def predict_one(dataset, run, folder, *options):
    dataset.save_as(folder / "source.dcm")
    outcome = mgscale("predict", run, folder / "source.dcm", "--out", folder / "out", *options)
    assert outcome.status == 0
    return outcome, [folder / "out" / "dicom" / f"00001_source.{kind}.dcm" for kind in KINDS]


@needs_dciodvfy
def test_a_conforming_source_gives_conforming_results(planted):
    assert faults(planted.source) == []
    for kind in KINDS:
        assert faults(planted.file(f"dicom/{{}}.{kind}.dcm")) == []


def test_the_segmentation_lies_on_the_mass(planted):
    source, segmentation = dcmread(planted.source), hd.seg.segread(planted.file("dicom/{}.segmentation.dcm"))
    heat = segmentation.get_pixels_by_source_instance([source.SOPInstanceUID])[0, :, :, 0]
    assert segmentation.SegmentationType == "FRACTIONAL"
    assert heat.shape == (source.Rows, source.Columns)
    assert 0.5 < heat.max() <= 1
    assert len(np.unique(heat)) > 100
    assert planted.heat_miss_mm(heat) < 8


def test_the_secondary_capture_lies_on_the_mass(planted):
    source, overlay = dcmread(planted.source), dcmread(planted.file("dicom/{}.overlay.dcm"))
    red, green, _ = cv2.split(overlay.pixel_array)
    assert red.shape == (source.Rows, source.Columns)
    assert planted.heat_miss_mm(cv2.medianBlur(cv2.subtract(red, green), 15)) < 8
    assert overlay.SourceImageSequence[0].ReferencedSOPInstanceUID == source.SOPInstanceUID
    assert overlay.PixelSpacing == source.ImagerPixelSpacing
    assert overlay.PatientOrientation == source.PatientOrientation


def test_results_join_the_study_and_copy_nothing_else(all_planted, finished_run, tmp_path):
    source = dcmread(all_planted[0].source)
    source.SpecificCharacterSet, source.PatientName, source.AccessionNumber = "ISO_IR 100", "Müller^Zoë", "A17"
    for keyword in (
        "PatientAddress",
        "OtherPatientNames",
        "PatientComments",
        "ReferringPhysicianName",
        "OperatorsName",
        "InstitutionName",
        "StudyDescription",
        "SeriesDescription",
        "Manufacturer",
        "DeviceSerialNumber",
        "StationName",
    ):
        setattr(source, keyword, "Canary^Bird")
    source.private_block(0x0009, "Vendor", create=True).add_new(1, "LO", "Canary^Bird")
    _, paths = predict_one(source, finished_run, tmp_path)
    for path in paths:
        result = dcmread(path)
        assert b"Canary" not in path.read_bytes()
        for keyword in ("PatientName", "PatientID", "StudyInstanceUID", "AccessionNumber", "StudyDate"):
            assert result.get(keyword) == source.get(keyword)
        assert result.SeriesInstanceUID != source.SeriesInstanceUID
        assert result.ContentQualification == "RESEARCH"
        assert "Research only" in result.SeriesDescription


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_a_thin_or_odd_header_works(all_planted, finished_run, tmp_path):
    full, thin = dcmread(all_planted[2].source), Dataset()
    thin.update({k: full.get(k) for k in ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID")})
    thin.SOPClassUID, thin.PatientOrientation, thin.StudyDate = uid.SecondaryCaptureImageStorage, "CC", "31/12/99"
    thin.set_pixel_data(full.pixel_array, "MONOCHROME2", 16)
    _, (segmentation, overlay) = predict_one(thin, finished_run, tmp_path, "--spacing", 0.2)
    assert all_planted[2].heat_miss_mm(dcmread(segmentation).pixel_array) < 8
    assert dcmread(overlay).StudyInstanceUID == full.StudyInstanceUID


@needs_dciodvfy
def test_a_cbis_ddsm_header_works(real_data, finished_run, tmp_path):
    """The header of a real crop, with the id and the pixels of a real full-size mammogram."""
    source = dcmread(min((real_data / "cbis-crops").rglob("*.dcm")))
    pixels = cv2.imread(str(real_data / "cbis-full-size/IMAGES/00694_RIGHT_CC.jpg"), cv2.IMREAD_GRAYSCALE)
    source.PatientID = source.PatientID.rpartition("_")[0]
    source.set_pixel_data(pixels.astype(np.uint16) * 257, "MONOCHROME2", 16)
    for path in predict_one(source, finished_run, tmp_path, "--spacing", 0.05)[1]:
        assert faults(path) == []
        assert dcmread(path).pixel_array.shape[:2] == pixels.shape


def test_a_source_that_cannot_be_referred_to_keeps_its_other_results(all_planted, finished_run, tmp_path):
    source = dcmread(all_planted[0].source)
    del source.StudyInstanceUID
    outcome, paths = predict_one(source, finished_run, tmp_path)
    assert "has no StudyInstanceUID" in outcome.err
    assert not any(path.exists() for path in paths)
    assert len(read_rows(tmp_path / "out" / "images.csv")) == 1


@given(arrays(np.uint8, st.tuples(st.integers(1, 6), st.integers(1, 400))))
def test_pydicom_reads_our_run_lengths(frame):
    rows, columns = frame.shape
    decoded, _ = get_decoder(uid.RLELossless).as_array(
        encapsulate([_run_lengths(frame)]),
        rows=rows,
        columns=columns,
        number_of_frames=1,
        samples_per_pixel=1,
        bits_allocated=8,
        bits_stored=8,
        pixel_representation=0,
        photometric_interpretation="MONOCHROME2",
    )
    assert np.array_equal(decoded, frame)
