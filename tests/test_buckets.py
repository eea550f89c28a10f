"""Every command on s3://, against a real SeaweedFS server."""

import contextlib
import json
import shutil
import socket
import subprocess

import fsspec
import pytest
from support import cli, wait_for

from ldlage import UserError, storage

KEY, SECRET = "ldlage-test-key", "ldlage-test-secret"


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """A client, and the environment that leads ldlage to the server."""
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS's `weed` is not on PATH; conda-forge has it as seaweedfs")
    folder = tmp_path_factory.mktemp("seaweed")
    identity = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{grpc}" for part in ("master", "volume", "filer", "s3") for grpc in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = ["weed", "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    command += [f"-dir={folder}", f"-s3.config={folder}/s3.json", "-master.volumeSizeLimitMB=64", "-volume.max=32"]
    command += ["-s3.port.iceberg=0", *(f"-{name}={port}" for name, port in ports.items())]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    with open(folder / "log", "wb") as log, subprocess.Popen(command, stdout=log, stderr=log, cwd=folder) as server:
        try:
            client = fsspec.filesystem("s3", key=KEY, secret=SECRET, endpoint_url=endpoint, use_listings_cache=False)

            def ready():
                assert server.poll() is None, (folder / "log").read_text()
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", ports["s3.port"])):
                    return True

            wait_for(ready)
            client.mkdir("lab")
            credentials = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_DEFAULT_REGION": "us-east-1"}
            yield client, credentials | {"AWS_ENDPOINT_URL": endpoint, "AWS_EC2_METADATA_DISABLED": "true"}
        finally:
            server.kill()


def test_every_command_works_in_a_bucket_and_keeps_no_credential(s3, tmp_path):
    client, env = s3
    client.pipe_file("lab/recipe.yaml", b"train: {epochs: 2}")
    commands = [
        "synth s3://lab/walkers --subjects 60",
        "synth s3://lab/walks --subjects 1 --silhouettes",
        "gei s3://lab/walks/Silhouettes/00000001 s3://lab/one.png",
        "prepare s3://lab/walkers s3://lab/dataset",
        "split s3://lab/dataset s3://lab/split split.seeds=20 split.keep=1",
        "audit s3://lab/split --images s3://lab/walkers",
        "train s3://lab/dataset s3://lab/run --config s3://lab/recipe.yaml",
        "evaluate s3://lab/run s3://lab/dataset s3://lab/tested",
        "predict s3://lab/run/model s3://lab/one.png s3://lab/walks/Silhouettes --out s3://lab/ages.csv",
    ]
    said = "".join(result.stdout + result.stderr for result in (cli(*line.split(), env=env) for line in commands))
    assert client.cat_file("lab/one.png") == client.cat_file("lab/walkers/GEI/00000001.png")
    assert client.cat_file("lab/run/metrics.json") == client.cat_file("lab/tested/metrics.json")
    assert "No leakage found." in said
    _, image, walk = client.cat_file("lab/ages.csv").decode().splitlines()
    assert image.split(",")[1:] == walk.split(",")[1:]
    kept = said.encode() + b"".join(client.cat(client.find("lab")).values())
    assert KEY.encode() not in kept and SECRET.encode() not in kept

    client.get("lab/walkers/", str(tmp_path / "walkers"), recursive=True)
    client.put_file(shutil.make_archive(tmp_path / "walkers", "gztar", tmp_path / "walkers"), "lab/walkers.tar.gz")
    cli("prepare", "s3://lab/walkers.tar.gz", "s3://lab/unpacked", env=env)
    assert client.cat_file("lab/unpacked/manifest.json") == client.cat_file("lab/dataset/manifest.json")

    client.rm_file("lab/dataset/shards/00000.parquet")
    result = cli("evaluate", "s3://lab/run", "s3://lab/dataset", tmp_path / "out", env=env, status=2)
    assert "s3://lab/dataset/shards/00000.parquet is missing" in result.stderr


def test_wrong_credentials_get_one_message_that_does_not_repeat_them(s3):
    result = cli("predict", "s3://lab/run", "x.png", env=s3[1] | {"AWS_SECRET_ACCESS_KEY": "mistyped"}, status=2)
    assert result.stderr.startswith("Error: Cannot read s3://lab/run") and "mistyped" not in result.stderr


@pytest.mark.parametrize(
    "url", ["s3://key:se/cret@lab/x", "zip://::s3://key:secret@lab/x.zip", "s3://lab/x?X-Amz-Signature=secret"]
)
def test_credentials_in_a_url_are_refused(url):
    with pytest.raises(UserError, match="holds credentials") as refusal:
        storage.locate(url)
    assert "cret" not in str(refusal.value)
