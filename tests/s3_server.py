"""A real S3 server, SeaweedFS, in a network namespace that leads nowhere. Commands are run inside it."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

WEED = shutil.which(os.environ.get("MGSCALE_WEED", "weed"))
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
        return self.run(sys.executable, "-m", "mgscale", *arguments, **options)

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


@contextmanager
def serve(folder):
    if not WEED or subprocess.run(["unshare", "--net", "ip", "link"], capture_output=True, check=False).returncode:
        pytest.skip("needs root, iproute2 and SeaweedFS's `weed`")
    credentials = [{"accessKey": KEY_ID, "secretKey": SECRET}]
    identity = {"name": "test", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    network = f'ip link set lo up && ip address add {ADDRESS}/32 dev lo && exec "$@"'
    weed = [WEED, f"-logdir={folder}", "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=0.0.0.0", "-s3"]
    weed += [f"-s3.config={folder}/s3.json", "-master.volumeSizeLimitMB=64", "-volume.max=50"]
    weed += ["-master.electionTimeout=1s", f"-filer.localSocket={folder}/f", f"-s3.localSocket={folder}/s"]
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
    command = ["unshare", "--net", "sh", "-c", network, "sh", *weed]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            # Nothing may enter before the namespace is the new one.
            while os.readlink(f"/proc/{process.pid}/ns/net") == os.readlink("/proc/self/ns/net"):  # noqa: PTH115
                time.sleep(0.05)
            server = Server(process.pid, environment)
            server.python(_MAKE_BUCKET)
            yield server
        finally:
            process.kill()
