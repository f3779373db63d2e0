"""CBIS-DDSM in each layout: synthetic films, and the real tables and films."""

import csv
import shutil
import uuid
from collections import Counter

import cv2
import numpy as np
import pydicom
import pytest

from mgscale.datasets.catalog import malignancy, usable
from mgscale.datasets.discover import Sources, load_catalog
from mgscale.datasets.manifest import write_manifest
from mgscale.datasets.readers.cbis_tables import read_views
from mgscale.errors import InputError

LAYOUTS = {
    "classic": "CBIS-DDSM/{key}/{study}/{series}/00000{number}.dcm",
    "descriptive": "CBIS-DDSM/{key}/07-20-2016-DDSM-NA-{study_end}/1.000000-cropped images-{end}/1-{number}.dcm",
    "idc": "cbis_ddsm/{key}/{study}/MG_{series}/{uuid}.dcm",
    "kaggle": "jpeg/{series}/{number}-204.jpg",
}
HEADER = "patient_id,breast density,left or right breast,image view,abnormality id,pathology,image file path"
BOX = (40, 100, 80, 130)


def put(write, root, layout, cell, number, pixels):
    """Save pixels as a file of the series that a table's cell names."""
    key, study, series, _ = cell.strip().split("/")
    names = {"key": key, "study": study, "series": series, "study_end": study[-5:], "end": series[-5:]}
    path = root / LAYOUTS[layout].format(
        number=number, uuid=uuid.uuid5(uuid.NAMESPACE_OID, cell + str(number)), **names
    )
    absent = dict.fromkeys(["ImagerPixelSpacing", "ImageLaterality", "ViewPosition"])
    return write(path, pixels, PatientID=key, StudyInstanceUID=study, SeriesInstanceUID=series, **absent)


@pytest.fixture
def add(tmp_path, write, picture):
    """Adds a lesion to a table, with its film, crop and mask, and returns the three files."""
    mask = np.zeros(picture.shape, np.uint8)
    mask[BOX[1] : BOX[3], BOX[0] : BOX[2]] = 255

    def add(table, patient, view="CC", pathology="BENIGN", layout="classic", scale=(1, 1), film=picture):
        kind, split = table.split()
        key = f"{kind.title()}-{'Training' if split == 'train' else 'Test'}_P_{patient:05}_LEFT_{view}"
        uids = [pydicom.uid.generate_uid("1.3.6.1.4.1.9590.100.1.2.", [key, part]) for part in "abcd"]
        cells = [f"{key}/{uids[0]}/{uids[1]}/000000.dcm", *(f"{key}_1/{uids[0]}/{u}/000000.dcm\n" for u in uids[2:])]
        path = tmp_path / "csv" / f"{kind}_case_description_{split}_set.csv"
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            path.write_text(f"{HEADER},cropped image file path,ROI mask file path\n")
        with path.open("a", newline="") as stream:
            csv.writer(stream).writerow([f"P_{patient:05}", 3, "LEFT", view, 1, pathology, *cells])
        scaled = cv2.resize(mask, None, fx=scale[0], fy=scale[1], interpolation=cv2.INTER_NEAREST_EXACT)
        # The mask is in the crop's series, and the crop in the mask's.
        return [
            put(write, tmp_path, layout, c, 1, p) for c, p in zip(cells, [film, scaled, film[90:140, :60]], strict=True)
        ]

    return add


def catalog(*paths, **options):
    return load_catalog(Sources(paths, spacing=0.5, **options))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_puts_masks_in_their_place(tmp_path, add, layout):
    add("mass train", 1, "CC", "MALIGNANT", layout)
    add("mass train", 1, "MLO", "MALIGNANT", layout, scale=(0.85, 0.85))
    add("calc test", 2, "CC", "BENIGN_WITHOUT_CALLBACK", layout, scale=(1, 0.9))
    plain, resized, misfit = catalog(tmp_path)
    assert (plain.patient, plain.side, plain.view, plain.split, plain.density) == ("P_00001", "L", "CC", "train", "C")
    assert plain.breast == resized.breast
    assert (plain.lesions[0].box, plain.lesions[0].pathology) == (BOX, "malignant")
    assert resized.lesions[0].box == pytest.approx(BOX, abs=1)
    assert [(x.kind, x.pathology, x.box) for x in misfit.lesions] == [("calcification", "benign", None)]
    assert ("it is a lossy JPEG copy" in plain.notes) == (layout == "kaggle")

    write_manifest([plain, resized, misfit], tmp_path / "out.csv")
    again = load_catalog(tmp_path / "out.csv")
    assert [i.lesions[0].box for i in again] == [i.lesions[0].box for i in (plain, resized, misfit)]


def test_pooled_sets_merge_views_and_keep_test_patients_out_of_training(tmp_path, add):
    add("mass train", 1, "CC", "MALIGNANT")
    add("mass train", 1, "MLO")
    add("calc test", 1, "CC")
    both, dropped = catalog(tmp_path)
    assert (both.split, malignancy([both])) == ("test", True)
    assert [(x.kind, x.box) for x in both.lesions] == [("mass", BOX), ("calcification", BOX)]
    assert ("dropped from training" in dropped.problem, dropped.failed) == (True, False)
    assert [(i.split, len(i.lesions)) for i in usable(catalog(tmp_path, subset="mass"))] == [("train", 1)] * 2
    assert [malignancy([image]) for image in catalog(tmp_path, subset="calc")] == [False]


def test_a_mask_drawn_on_a_different_copy_gives_no_place(tmp_path, add, picture):
    add("mass train", 1)
    add("calc train", 1, film=picture[:, ::-1].copy())
    assert [lesion.box for lesion in catalog(tmp_path)[0].lesions] == [BOX, None]


def test_a_partial_download(tmp_path, add):
    add("mass train", 1)[0].unlink()
    add("mass train", 2)[1].unlink()
    film = add("mass train", 3)[0]
    film.write_bytes(film.read_bytes()[:300])
    absent, without_mask, cut = catalog(tmp_path)
    assert ("missing from the download" in absent.problem, absent.failed) == (True, False)
    assert (without_mask.problem, without_mask.fully_located) == ("", False)
    assert (cut.problem, cut.failed) == ("it is truncated", True)


def test_files_with_new_uids_are_joined_by_key(tmp_path, add):
    for path in add("mass train", 1):
        dataset = pydicom.dcmread(path)
        dataset.SeriesInstanceUID, dataset.PatientID = pydicom.uid.generate_uid(), f"{dataset.PatientID}.dcm"
        path.unlink()
        dataset.save_as(tmp_path / f"{dataset.SeriesInstanceUID}.dcm")
    assert catalog(tmp_path)[0].lesions[0].box == BOX


def test_tables_and_images_may_lie_apart(tmp_path, add):
    add("mass train", 1)
    for tables in (tmp_path / "csv", *(tmp_path / "csv").iterdir()):
        assert catalog(tmp_path / "CBIS-DDSM", tables) == catalog(tmp_path)
    [alone] = usable(catalog(tmp_path / "CBIS-DDSM"))
    assert (alone.patient, alone.annotated) == ("P_00001", False)
    with pytest.raises(InputError, match="--subset"):
        catalog(tmp_path / "CBIS-DDSM", subset="mass")
    with pytest.raises(InputError, match="--subset calc"):
        catalog(tmp_path, subset="calc")


def test_the_official_tables(real_data):
    folder = real_data / "cbis-tables"
    pooled, mass = load_catalog(folder), load_catalog(Sources(folder, subset="mass"))
    assert (len({i.patient for i in pooled}), sum(len(i.lesions) for i in pooled), len(pooled)) == (1566, 3568, 3032)
    for images, expected in [(pooled, (641, 742)), (mass, (361, 378))]:
        tested = [len(image.lesions) for image in images if image.split == "test"]
        assert (len(tested), sum(tested)) == expected
    tables = {(k, s): folder / f"{k}_case_description_{s}_set.csv" for k in ("mass", "calc") for s in ("train", "test")}
    trained = {view.patient for view in read_views({key: path for key, path in tables.items() if key[1] == "train"})}
    kept = {image.patient for image in pooled if image.split == "train"}
    assert len(trained - kept) == 31
    assert kept.isdisjoint(image.patient for image in pooled if image.split == "test")
    assert Counter(x.pathology for i in pooled for x in i.lesions) == {"malignant": 1457, "benign": 1429 + 682}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_real_masks_lie_on_the_real_crops(tmp_path, write, real_data, layout):
    shutil.copytree(real_data / "cbis-tables", tmp_path / "csv")
    with (tmp_path / "csv" / "mass_case_description_train_set.csv").open(newline="") as stream:
        rows = {row["ROI mask file path"].split("/")[0]: row for row in csv.DictReader(stream)}
    centres = {}
    for path in (real_data / "cbis-full-size" / "IMAGES").iterdir():
        key = f"Mass-Training_P_{path.stem}_1"
        film, mask = (cv2.imread(str(p), 0) for p in (path, path.parents[1] / "MASKS" / f"{path.stem}_1.jpg"))
        crop = pydicom.dcmread(next((real_data / "cbis-crops" / key).rglob("*.dcm"))).pixel_array
        put(write, tmp_path, layout, rows[key]["image file path"], 1, film.astype(np.uint16) << 4)
        put(write, tmp_path, layout, rows[key]["cropped image file path"], 2, crop >> 4)
        put(write, tmp_path, layout, rows[key]["ROI mask file path"], 1, (mask > 127).astype(np.uint8) * 255)
        small = [cv2.resize(p.astype("f4"), None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA) for p in (film, crop)]
        # A flat background has no variance, and correlates with anything as 0 / 0.
        small[0] += np.random.default_rng(0).random(small[0].shape, "f4")
        _, match, _, corner = cv2.minMaxLoc(cv2.matchTemplate(*small, cv2.TM_CCOEFF_NORMED))
        assert match >= 0.99
        centres[f"P_{path.stem[:5]}", path.stem.split("_")[-1]] = 4 * np.array(corner) + np.array(crop.shape[::-1]) / 2
    images = usable(load_catalog(tmp_path))
    assert len(images) == 3
    for image in images:
        (x0, y0, x1, y1), (x, y) = image.lesions[0].box, centres[image.patient, image.view]
        assert x0 < x < x1
        assert y0 < y < y1
    assert sum("a lesion's mask was resized to fit it" in image.notes for image in images) == 2
