"""A real S3 server, SeaweedFS, in a network namespace that leads nowhere. Commands are run inside it."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

WEED = shutil.which(os.environ.get("MGSCALE_WEED", "weed"))
MGSCALE = sys.executable, "-m", "mgscale"
ADDRESS = "192.0.2.1"
KEY_ID, SECRET = "AKIATESTTESTTESTTEST", "a-secret-that-must-be-written-nowhere"
_MAKE_BUCKET = """
import s3fs, time
for _ in range(200):
    try:
        fs = s3fs.S3FileSystem()
        fs.exists("bucket") or fs.mkdir("bucket")
        fs.pipe("bucket/ready", b"yes")
        break
    except Exception:
        time.sleep(0.5)
else:
    raise SystemExit("SeaweedFS did not start")
"""


@dataclass(frozen=True)
class Server:
    pid: int
    environment: dict

    def start(self, *command, **variables):
        return subprocess.Popen(
            ["nsenter", "--target", str(self.pid), "--net", *map(str, command)],
            env=self.environment | variables,
            text=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )

    def run(self, *command, status=0, **variables):
        """Standard output and standard error, as one text."""
        return finish(self.start(*command, **variables), status)

    def mgscale(self, *arguments, **options):
        return self.run(*MGSCALE, *arguments, **options)

    def wait_for(self, pattern, writer=None):
        """The objects that match, once the process `writer` has made any."""
        script = "import s3fs, sys, time; fs = s3fs.S3FileSystem(use_listings_cache=False)\n"
        script += "while not fs.glob(sys.argv[1]): time.sleep(0.2)\nprint(*fs.glob(sys.argv[1]))"
        with self.start(sys.executable, "-c", script, pattern) as watcher:
            while writer and watcher.poll() is None:
                if writer.poll() is not None:
                    watcher.kill()
                    pytest.fail(f"It ended first. {writer.communicate()}")
                time.sleep(0.05)
            return finish(watcher).split()

    def others(self):
        """The processes in the namespace besides the server, after they have had time to end."""
        found = []
        for process in psutil.process_iter():
            with suppress(OSError):
                found += [process] * (process.pid != self.pid and _network(process.pid) == _network(self.pid))
        return psutil.wait_procs(found, 30)[1]

    def python(self, script, *arguments):
        return self.run(sys.executable, "-c", script, *arguments)

    def copy(self, source, target):
        """With s3fs itself, as another tool would."""
        self.python(
            "import s3fs, sys; a, b = sys.argv[1:]; fs = s3fs.S3FileSystem()\n"
            "(fs.get if a.startswith('s3:') else fs.put)(a + '/', b + '/', recursive=True)",
            source,
            target,
        )

    @contextmanager
    def away(self):
        self.run("ip", "address", "del", f"{ADDRESS}/32", "dev", "lo")
        try:
            yield
        finally:
            self.run("ip", "address", "add", f"{ADDRESS}/32", "dev", "lo")


def finish(process, status=0):
    try:
        text = "".join(process.communicate(timeout=280))
    finally:
        process.kill()
    assert process.returncode == status, text
    assert "Traceback" not in text, text
    assert SECRET not in text
    return text


def _network(pid):
    return Path(f"/proc/{pid}/ns/net").readlink()


@contextmanager
def serve(folder):
    if not WEED or subprocess.run(["unshare", "--net", "ip", "link"], capture_output=True, check=False).returncode:
        pytest.skip("needs root, iproute2 and SeaweedFS's `weed`")
    credentials = [{"accessKey": KEY_ID, "secretKey": SECRET}]
    identity = {"name": "test", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    # Its parts meet through sockets with fixed names in /tmp, so it gets a /tmp of its own, which may hide `weed`.
    setup = f'ip link set lo up && ip address add {ADDRESS}/32 dev lo && exec 3<"$0" && mount --bind . /tmp && cd /tmp'
    options = [
        "-logdir=/tmp",
        "server",
        "-dir=/tmp",
        "-ip=127.0.0.1",
        "-ip.bind=0.0.0.0",
        "-s3",
        "-s3.config=/tmp/s3.json",
    ]
    options += ["-master.volumeSizeLimitMB=64", "-volume.max=50", "-master.electionTimeout=1s"]
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    environment = {name: value for name, value in environment.items() if not name.startswith("AWS_")} | {
        "AWS_ENDPOINT_URL": f"http://{ADDRESS}:8333",
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "HF_HUB_OFFLINE": "1",
    }
    command = ["unshare", "--net", "--mount", "sh", "-c", f'{setup} && exec /proc/self/fd/3 "$@"', WEED, *options]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            # Nothing may enter before the namespace is the new one.
            while _network(process.pid) == _network("self"):
                time.sleep(0.05)
            server = Server(process.pid, environment)
            server.python(_MAKE_BUCKET)
            yield server
        finally:
            process.kill()
