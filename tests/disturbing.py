"""Running the command line as a process that a test may kill, and finding everything that it started."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
import safetensors.numpy

from mgscale.graphstore.store import open_store

PATIENCE_S = 400


class Command:
    """It has a session and a scratch folder of its own."""

    def __init__(self, *arguments):
        self._scratch = tempfile.TemporaryDirectory(prefix="mg", ignore_cleanup_errors=True)
        self._log = Path(self._scratch.name, "stderr")
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("RAY_")}
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "mgscale", *map(str, arguments)],
                env=inherited | {"TMPDIR": self._scratch.name},
                stdout=subprocess.DEVNULL,
                stderr=log,
                start_new_session=True,
                # A shell's background jobs inherit a deaf ear for Ctrl-C.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        self.err = ""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()
        self.process.wait()
        self._scratch.cleanup()

    def processes(self, title=""):
        """Those of the command's session, which orphans do not leave."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error, ProcessLookupError):
                own = os.getsid(process.pid) == self.process.pid and process.status() != psutil.STATUS_ZOMBIE
                if own and title in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE_S
        while not (found := condition()):
            assert self.process.poll() is None, f"It ended first. {self._log.read_text()}"
            assert time.monotonic() < deadline, f"It hangs. {self._log.read_text()}"
            time.sleep(0.05)
        return found

    def finish(self):
        """Its exit status, once no process is left of it."""
        status, deadline = self.process.wait(PATIENCE_S), time.monotonic() + 30
        while left := self.processes():
            assert time.monotonic() < deadline, f"Left behind: {[process.cmdline()[:3] for process in left]}"
            time.sleep(0.2)
        self.err = self._log.read_text()
        assert "Traceback" not in self.err, self.err
        return status


def assert_same(run, undisturbed):
    """Features within a step of float16, weights within 1% of their norm, and tile AUC within 0.01."""
    stores = [open_store(folder / "store") for folder in (run, undisturbed)]
    features = (np.vstack([s.features(n) for n in range(len(s.contents.shards))]) for s in stores)
    np.testing.assert_allclose(*features, rtol=1e-3, atol=1e-4)
    own, expected = (safetensors.numpy.load_file(f / "model" / "network.safetensors") for f in (run, undisturbed))
    learnt = [name for name in expected if name.endswith("weight")]
    own, expected = (np.concatenate([weights[name].ravel() for name in learnt]) for weights in (own, expected))
    assert np.linalg.norm(own - expected) <= 0.01 * np.linalg.norm(expected)
    own, expected = (json.loads((f / "metrics.json").read_bytes())["tile"]["lesion"] for f in (run, undisturbed))
    assert own["auc"]["value"] == pytest.approx(expected["auc"]["value"], abs=0.01)
