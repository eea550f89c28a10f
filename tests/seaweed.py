"""A real SeaweedFS on loopback, whose S3 gateway can be taken away."""

import contextlib
import json
import socket
import subprocess

import fsspec
from support import free_ports, wait_for

KEY, SECRET = "ldlage-test-key", "ldlage-test-secret"


class Seaweed(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        names = [f"{part}.port{grpc}" for part in ("master", "volume", "filer") for grpc in ("", ".grpc")]
        *ports, self.port, self.grpc_port = free_ports(len(names) + 2)
        self.ports = dict(zip(names, ports, strict=True))
        endpoint = f"http://127.0.0.1:{self.port}"
        self.client = fsspec.filesystem("s3", key=KEY, secret=SECRET, endpoint_url=endpoint, use_listings_cache=False)
        self.env = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_DEFAULT_REGION": "us-east-1"}
        self.env |= {"AWS_ENDPOINT_URL": endpoint, "AWS_EC2_METADATA_DISABLED": "true"}
        self.limited_env = self.env | {"AWS_ACCESS_KEY_ID": f"{KEY}-limited"}  # for the prefix lab/ages only

    def start(self):
        identity = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        limited = {"name": "limited", "credentials": [{"accessKey": f"{KEY}-limited", "secretKey": SECRET}]}
        limited["actions"] = [f"{action}:lab/ages/*" for action in ("Read", "Write", "List")]
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity, limited]}))
        options = ["-ip=127.0.0.1", "-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=64"]
        ports = (f"-{name}={port}" for name, port in self.ports.items())
        self._run(self.ports["filer.port.grpc"], "server", "-filer", f"-dir={self.folder}", *options, *ports)
        self.open_gateway()
        self.client.mkdir("lab")

    def open_gateway(self):
        filer = "-filer=127.0.0.1:{}.{}".format(self.ports["filer.port"], self.ports["filer.port.grpc"])
        ports = f"-port={self.port}", f"-port.grpc={self.grpc_port}", "-port.iceberg=0"
        self.gateway = self._run(self.port, "s3", filer, "-config=s3.json", *ports)

    def _run(self, port, command, *options):
        log = self.enter_context((self.folder / "log").open("ab"))
        words = ["weed", command, "-ip.bind=127.0.0.1", *options]
        process = self.enter_context(subprocess.Popen(words, stdout=log, stderr=log, cwd=self.folder))
        self.callback(process.kill)

        def ready():
            assert process.poll() is None, (self.folder / "log").read_text()
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                return True

        wait_for(ready)
        return process
