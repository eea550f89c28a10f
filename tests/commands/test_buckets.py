"""Every command on s3://, against a real SeaweedFS server."""

import shutil

import pytest
from seaweed import KEY, SECRET
from support import cli

from ldlage import UserError
from ldlage.io import storage


@pytest.mark.slow
def test_every_command_works_in_a_bucket_and_keeps_no_credential(seaweed, tmp_path):
    client, env = seaweed.client, seaweed.env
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


def test_wrong_credentials_get_one_message_that_does_not_repeat_them(seaweed):
    result = cli("predict", "s3://lab/run", "x.png", env=seaweed.env | {"AWS_SECRET_ACCESS_KEY": "mistyped"}, status=2)
    assert result.stderr.startswith("Error: Cannot read s3://lab/run") and "mistyped" not in result.stderr


@pytest.mark.parametrize(
    "url", ["s3://key:se/cret@lab/x", "zip://::s3://key:secret@lab/x.zip", "s3://lab/x?X-Amz-Signature=secret"]
)
def test_credentials_in_a_url_are_refused(url):
    with pytest.raises(UserError, match="holds credentials") as refusal:
        storage.to_url(url)
    assert "cret" not in str(refusal.value)
