"""Several DATA arguments as one collection."""

import shutil

import numpy as np
import pytest

from mgscale.datasets.catalog import usable
from mgscale.datasets.discover import Sources, load_catalog
from mgscale.errors import InputError


@pytest.fixture
def manifest(tmp_path):
    def manifest(name, *rows):
        (tmp_path / name).write_text("\n".join(["image,patient,lesion,mask", *rows]))
        return tmp_path / name

    return manifest


@pytest.fixture
def archive(tmp_path, write):
    for name in ("a1", "a2", "b1"):
        write(tmp_path / "archive" / name, PatientID=name[0].upper())
    return tmp_path / "archive"


def facts(*paths):
    return sorted((image.path[-2:], image.patient, image.annotated) for image in usable(load_catalog(paths)))


def test_a_manifest_labels_part_of_a_folder_and_names_its_patients(archive, manifest):
    labels = manifest("m.csv", "archive/a1,7,mass")
    assert (
        facts(archive, labels) == facts(labels, archive) == [("a1", "7", True), ("a2", "7", False), ("b1", "B", False)]
    )


def test_a_copy_of_an_instance_is_the_same_image(tmp_path, archive, manifest):
    shutil.copy(archive / "a1", tmp_path / "c1")
    assert facts(archive, manifest("m.csv", "c1,7,mass")) == [("a2", "7", False), ("b1", "B", False), ("c1", "7", True)]


def test_an_annotation_overrides_none_and_a_conflict_is_refused(archive, manifest):
    mass = manifest("mass.csv", "archive/a1,7,mass")
    assert facts(manifest("bare.csv", "archive/a1,7,"), mass, mass) == [("a1", "7", True)]
    for row, what in [("archive/a1,7,none", "lesions"), ("archive/a1,8,mass", "patient")]:
        with pytest.raises(InputError, match=f"mass.csv and .*other.csv disagree on the {what} of archive/a1"):
            facts(mass, manifest("other.csv", row))


def test_ids_belong_to_their_source_unless_files_are_shared(tmp_path, write, manifest):
    for name in ("a1", "a2", "b1"):
        write(tmp_path / name, StudyInstanceUID="")
    one = manifest("one.csv", "a1,7,none", "b1,8,none")
    assert [p for _, p, _ in facts(one, manifest("two.csv", "a2,7,none"))] == ["7@1", "7@2", "8"]
    assert [p for _, p, _ in facts(one, manifest("two.csv", "a2,7,none", "b1,8,"))] == ["7", "7", "8"]


def test_an_equal_id_in_a_renumbered_manifest_is_another_person(archive, manifest):
    assert [p for _, p, _ in facts(archive, manifest("m.csv", "archive/a1,B,none"))] == ["B@2", "B@2", "B@1"]


def test_single_files_and_folders_of_one_study_keep_their_patient(tmp_path, archive):
    assert facts(*archive.iterdir()) == facts(archive)
    whole = facts(archive)
    (tmp_path / "more").mkdir()
    (archive / "a2").rename(tmp_path / "more" / "a2")
    assert facts(archive, tmp_path / "more") == whole


def test_an_id_that_the_manifest_divides_does_not_join_its_patients(tmp_path, write, manifest):
    for name in ("a1", "b1", "c1"):
        write(tmp_path / "in" / name, PatientID="ANON")
    labels = manifest("m.csv", "in/a1,1,none", "in/b1,2,none")
    assert facts(tmp_path / "in", labels) == [("a1", "1", True), ("b1", "2", True)]


def test_a_manifests_masks_are_not_taken_for_images(archive, write, manifest):
    write(archive / "mask.png", np.eye(360, 260, dtype=np.uint8))
    labels = manifest("m.csv", "archive/a1,7,mass,archive/mask.png")
    assert len(usable(load_catalog(Sources([archive, labels], spacing=0.5)))) == 3
