import pytest

from mgscale.errors import InputError
from mgscale.files import staged
from mgscale.folders import claim


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (tmp_path / "a.txt").write_text("old")

    def fail():
        with staged(tmp_path / "a.txt") as partial:
            partial.write_text("ne")
            raise OSError("full")

    with pytest.raises(OSError, match="full"):
        fail()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a.txt": "old"}


def test_a_folder_has_one_writer_and_one_kind(tmp_path):
    with claim(tmp_path, "run"), pytest.raises(InputError, match="Another mgscale command"), claim(tmp_path, "run"):
        pass
    with pytest.raises(InputError, match="another kind"), claim(tmp_path, "store"):
        pass
