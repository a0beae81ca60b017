"""A real S3-compatible server, SeaweedFS, on loopback."""

import contextlib
import json
import shutil
import subprocess

import pyarrow.fs
import pytest

from tests.support.programs import end_tree, free_port, until

WEED = shutil.which("weed")
needs_s3 = pytest.mark.skipif(not WEED, reason="SeaweedFS is not installed; see `make tools`")
KEY, SECRET = "fleetmark", "a-secret-for-tests"
VARIABLES = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_EC2_METADATA_DISABLED": "true"}


class Server:
    def __init__(self, folder):
        identity = {
            "name": KEY,
            "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
            "actions": ["Admin"],
        }
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        parts = ("master", "volume", "filer", "s3")
        ports = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
        self.port = ports["s3.port"]
        options = ports | {
            "dir": folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "s3.config": folder / "s3.json",
        }
        options |= {"master.volumeSizeLimitMB": 16, "volume.max": 50, "master.raftHashicorp": "true"}
        options |= {"s3.port.iceberg": 0, "master.telemetry": "false", "volume.minFreeSpace": "16MiB"}
        with (folder / "log").open("w") as log:
            command = [WEED, "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
            self.process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)

    def uri(self, path, login=""):
        return f"s3://{login}{path}?endpoint_override=127.0.0.1:{self.port}&scheme=http&region=us-east-1"

    def __enter__(self):
        def takes_a_file():
            assert self.process.poll() is None
            with contextlib.suppress(OSError):
                files, _ = pyarrow.fs.FileSystem.from_uri(
                    f"{self.uri('runs', f'{KEY}:{SECRET}@')}&allow_bucket_creation=true"
                )
                files.create_dir("runs")
                with files.open_output_stream("runs/first") as file:
                    return file.write(b"!")

        try:
            until(takes_a_file)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        end_tree(self.process.pid)
        self.process.wait()
