"""A real S3 server on loopback: SeaweedFS, which is also what Kubeflow installs."""

import contextlib
import json
import os
import shutil
import subprocess
import time
import urllib.request

import botocore.session
import portpicker
import pytest

ADMIN_KEYS = ("made-up", "made-up-too")
VARIABLES = {
    "s3": ("AWS_ENDPOINT_URL_S3", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
    "minio": ("MINIO_ENDPOINT", "MINIO_ACCESS_KEY", "MINIO_SECRET_KEY"),
}
# No client may look for real keys.
OFFLINE = {"AWS_EC2_METADATA_DISABLED": "true"}
OFFLINE |= dict.fromkeys(("BOTO_CONFIG", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), os.devnull)


@contextlib.contextmanager
def server(folder, users=None):
    """Yields its address. `users` gives the actions that further pairs of keys may take."""
    weed = os.environ.get("OFFNORM_WEED") or shutil.which("weed")
    if not weed:
        pytest.skip("SeaweedFS's `weed` is not on the path; install seaweedfs from conda-forge, or set OFFNORM_WEED")
    identities = [
        {"name": access, "credentials": [{"accessKey": access, "secretKey": secret}], "actions": actions}
        for (access, secret), actions in ({ADMIN_KEYS: ["Admin"]} | (users or {})).items()
    ]
    (folder / "users.json").write_text(json.dumps({"identities": identities}))
    services = ("master", "volume", "filer", "s3")
    ports = {f"{name}.{kind}": portpicker.pick_unused_port() for name in services for kind in ("port", "port.grpc")}
    command = [weed, "server", "-s3", "-dir=.", "-s3.config=users.json", "-master.telemetry=false"]
    command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1", "-s3.port.iceberg=0"]
    command += ["-master.peers=none", "-master.volumeSizeLimitMB=64", "-volume.max=200"]
    command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    address = f"http://127.0.0.1:{ports['s3.port']}"

    with open(folder / "log", "w") as log, subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as process:
        try:
            deadline = time.monotonic() + 120
            while not _answers(address):
                assert process.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()
                time.sleep(0.1)
            yield address
        finally:
            process.kill()


def _answers(address):
    with contextlib.suppress(OSError), urllib.request.urlopen(f"{address}/status", timeout=5):
        return True
    return False


def client(address, keys=ADMIN_KEYS):
    """As another program has, of which offnorm knows nothing."""
    return botocore.session.Session().create_client(
        "s3", endpoint_url=address, aws_access_key_id=keys[0], aws_secret_access_key=keys[1]
    )


def point_at(address, scheme, monkeypatch, keys=ADMIN_KEYS):
    """Only the variables of the scheme are set."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "MINIO_"))]:
        monkeypatch.delenv(name)
    for name, value in (OFFLINE | dict(zip(VARIABLES[scheme], (address, *keys), strict=True))).items():
        monkeypatch.setenv(name, value)
