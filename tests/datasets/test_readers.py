"""mini-MIAS, INbreast, VinDr-Mammo and RSNA, on files made from their descriptions."""

import plistlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mgscale.classes import NORMAL
from mgscale.datasets import birads
from mgscale.datasets.catalog import malignancy, usable
from mgscale.datasets.discover import Sources, load_catalog
from mgscale.datasets.readers.inbreast import parse_outlines
from mgscale.datasets.readers.mias import parse_info
from mgscale.errors import ImageError, InputError
from mgscale.geometry import Grid
from mgscale.ingest.labels import label_tiles
from mgscale.ingest.prepare import prepare_all

INFO = """The first column is the reference, as in mdb001.
mdb001 G CIRC B 535 425 20
mdb001 G ARCH M 100 1000 50
mdb002 G NORM\x20
mdb003 D CALC M *NOTE 3*
mdb004 D SPIC B 1 1 1
mdb005 F MISC B
"""


def marks(image):
    return [(lesion.kind, lesion.pathology, lesion.box) for lesion in image.lesions]


def test_mias(tmp_path, write):
    (tmp_path / "Info.txt").write_text(INFO, "utf-8-sig", newline="\r\n")
    for name in ("mdb001.pgm", "mdb002.png", "mdb003.pgm", "mdb006.pgm"):
        write(tmp_path / "all-mias" / name, np.eye(1024, dtype=np.uint8))
    write(tmp_path / "mdb005.png")
    marked, normal, unplaced, absent, resized, unlisted = load_catalog(tmp_path)
    assert marks(marked) == [("mass", "benign", (515, 578, 556, 619)), ("other", "malignant", (50, 0, 151, 74))]
    assert (marked.side, normal.side, marked.spacing_x, marked.density) == ("L", "R", 0.2, "fatty-glandular")
    assert marked.patient == normal.patient != unplaced.patient
    assert (normal.fully_located, unplaced.fully_located, unlisted.annotated) == (True, False, False)
    assert (absent.failed, "missing" in absent.problem, resized.failed) == (False, True, True)


@given(st.integers(1, 322), st.lists(st.integers(0, 1023), min_size=3, max_size=3), st.sampled_from([" ", "\t", "  "]))
def test_a_mias_row_is_read_whole_or_refused(number, circle, gap):
    words = [f"mdb{number:03}", "F", "MISC", "M", *map(str, circle)]
    [entry] = parse_info(gap.join(words), Path("Info.txt"))[number]
    assert (entry.lesion.kind, entry.lesion.pathology, entry.circle) == ("mass", "malignant", tuple(circle))
    with pytest.raises(InputError, match="line 1"):
        parse_info(gap.join(words[:-1]), Path("Info.txt"))


def test_real_mias_films_without_a_place_give_no_normal_tiles(real_data):
    images, grid = usable(load_catalog(real_data / "mini-mias")), Grid(0.2, 64)
    assert (len(images), len({image.patient for image in images})) == (160, 80)
    breasts, _ = prepare_all(images, grid)
    labels = {Path(i.name).stem: label_tiles(i, b.frame, grid, b.cells).label for i, b in breasts}
    assert [name for name, own in labels.items() if NORMAL not in own] == ["mdb059", "mdb212", "mdb216"]
    assert set(np.concatenate(list(labels.values()))) >= {1, 2, 4, 8, 16}


def outlines(*regions):
    rois = [{"Name": name, "Point_px": [f"({x:f}, {y:f})" for x, y in points]} for name, points in regions]
    return plistlib.dumps({"Images": [{"ROIs": rois}]})


@pytest.fixture
def inbreast(tmp_path, write):
    rows = [f"removed;removed;R;MLO;201001;{n};{' 24'[n % 3]};{b}" for n, b in enumerate(["4c", "1", "2", "5", "3"])]
    header = "Patient ID;Patient age;Laterality;View;Acquisition date;File Name;ACR;Bi-Rads"
    (tmp_path / "INbreast.csv").write_text("\n".join([header, *rows]))
    for n in range(4):
        path = tmp_path / "AllDICOMs" / f"{n}_6c613a14_MG_R_ML_ANON.dcm"
        write(path, np.eye(400, dtype=np.uint16), PatientID="", Modality="OT", ImagerPixelSpacing=None)
    (tmp_path / "AllXML").mkdir()
    square = [(10, 20), (30, 20), (30, 50.2), (10, 50)]
    regions = [
        ("Mass", square),
        ("Calcifications", [(70, 80)]),
        ("Assymetry", [(390, 0), (450, 0), (450, 9), (390, 9)]),
    ]
    (tmp_path / "AllXML" / "0.xml").write_bytes(outlines(*regions, ("Point 3", [])))
    (tmp_path / "AllXML" / "3.xml").write_bytes(outlines(*regions)[:-40])
    return tmp_path


def test_inbreast(inbreast):
    marked, normal, unmarked, damaged, absent = load_catalog(inbreast)
    assert (marked.patient, marked.study, marked.side, marked.view) == ("6c613a14", "201001", "R", "MLO")
    assert (marked.spacing_x, marked.density, normal.density) == (0.07, "", "B")
    assert marks(marked) == [
        ("mass", "", (10, 20, 31, 51)),
        ("calcification", "", (68, 78, 73, 83)),
        ("other", "", (390, 0, 400, 10)),
        ("other", "", None),
    ]
    assert (normal.fully_located, unmarked.fully_located) == (True, False)
    assert (damaged.failed, absent.failed, "missing" in absent.problem) == (True, False, True)


@pytest.mark.parametrize(
    ("cut", "truths"), [(None, [None, False, None]), ("4", [True, False, False]), ("5", [False] * 3)]
)
def test_birads_is_pathology_only_under_a_cut(inbreast, cut, truths):
    assert [malignancy([image]) for image in usable(load_catalog(Sources(inbreast, birads_cut=cut)))] == truths


@pytest.mark.parametrize(
    ("text", "cut", "pathology"),
    [
        ("BI-RADS 4", "4a", "malignant"),
        ("4", "4b", ""),
        ("4A", "4b", "benign"),
        ("6", "4c", "malignant"),
        ("0", "3", ""),
    ],
)
def test_cuts(text, cut, pathology):
    assert birads.pathology(birads.category(text), cut) == pathology


@given(st.lists(st.tuples(st.integers(-9, 4000), st.integers(-9, 4000)), min_size=1), st.floats(0, 0.95))
def test_outlines_are_read_whole_or_refused(points, share):
    data = outlines(("MASS ", points))
    [(kind, parsed)] = parse_outlines(data)
    assert (kind, parsed.tolist()) == ("mass", list(map(list, points)))
    with pytest.raises(ImageError):
        parse_outlines(data[: int(share * len(data))])


def test_vindr(tmp_path, write):
    (tmp_path / "finding_annotations.csv").write_text(
        "study_id,series_id,image_id,laterality,view_position,height,width,breast_birads,breast_density,"
        "finding_categories,finding_birads,xmin,ymin,xmax,ymax,split\n"
        "s1,x,a,R,CC,360,260,BI-RADS 4,DENSITY C,\"['Nipple Retraction', 'Mass']\",BI-RADS 4,-3.5,10,40.5,50,training\n"
        "s1,x,a,R,CC,360,260,BI-RADS 4,DENSITY C,['Suspicious Calcification'],,5,6,7,8,training\n"
        "s1,x,b,R,MLO,360,260,BI-RADS 4,DENSITY C,['No Finding'],,,,,,training\n"
        "s2,x,c,L,CC,360,260,BI-RADS 1,DENSITY A,['No Finding'],,,,,,test\n"
        "s2,x,d,L,MLO,360,260,BI-RADS 1,DENSITY A,['No Finding'],,,,,,test\n"
    )
    for name in ("s1/a", "s1/b", "s2/c"):
        write(tmp_path / "images" / f"{name}.dicom")
    marked, unmarked, normal, absent = load_catalog(Sources(tmp_path, birads_cut="4"))
    assert marks(marked) == [("mass", "malignant", (0, 10, 40.5, 50)), ("calcification", "", (5, 6, 7, 8))]
    assert marks(unmarked) == [("other", "malignant", None)]
    assert (marked.breast, marked.split, marked.density) == (("s1", "s1", "R"), "train", "C")
    assert (normal.fully_located, normal.split, "missing" in absent.problem) == (True, "test", True)
    assert malignancy(load_catalog(tmp_path)[:2]) is None
    with pytest.raises(InputError, match="--birads-cut 7"):
        load_catalog(Sources(tmp_path, birads_cut="7"))


def test_rsna(tmp_path, write):
    (tmp_path / "train.csv").write_text(
        "site_id,patient_id,image_id,laterality,view,age,cancer,biopsy,invasive,BIRADS,implant,density,machine_id\n"
        "2,10,1,L,CC,61.0,1,1,1,0.0,0,B,29\n2,10,2,R,LM,61.0,0,0,0,,0,,29\n1,11,3,R,CC,50.0,0,0,0,0.0,0,D,49\n"
    )
    for name in ("train_images/10/1", "train_images/10/2", "train_images/11/3", "test_images/12/4"):
        write(tmp_path / f"{name}.dcm", ImagerPixelSpacing=None)
    cancer, normal, recalled = load_catalog(tmp_path)
    assert [(malignancy([i]), i.fully_located) for i in (cancer, normal, recalled)] == [
        (True, False),
        (False, True),
        (False, False),
    ]
    assert (normal.patient, normal.side, normal.view, normal.scanner) == ("10", "R", "LM", "29")
    assert (normal.spacing_y * 360, len(normal.notes)) == (pytest.approx(260, abs=1), 1)
    assert load_catalog(Sources(tmp_path, spacing=0.5))[0].spacing_y == 0.5
