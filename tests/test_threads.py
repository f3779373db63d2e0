import os
import re
import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("own", "spins"), [({}, "2000"), ({"GOMP_SPINCOUNT": "7"}, "7"), ({"OMP_WAIT_POLICY": "passive"}, "0")]
)
def test_a_command_loads_openmp_with_brief_spinning_unless_the_user_has_chosen(own, spins):
    code = "import atexit; atexit.register(__import__, 'faiss'); import mgscale.__main__"
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name} | own
    shown = subprocess.run(
        [sys.executable, "-c", code, "--version"],
        env=environment | {"OMP_DISPLAY_ENV": "verbose"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert set(re.findall(r"GOMP_SPINCOUNT = '(\d+)'", shown.stderr)) == {spins}
