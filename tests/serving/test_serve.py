"""The endpoint, on real Ray Serve."""

import base64
import collections
import contextlib
import io
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor

import filming
import httpx
import numpy as np
import pandas as pd
import pytest
import ray.serve
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from support import API_KEY as KEY
from support import a_gei, a_gif, a_photo, cli, encoded, frames, npy, wait_for, walker, write

import ldlage
from ldlage import UserError
from ldlage.data.walkers import film
from ldlage.inference import store
from ldlage.runtime import deploy, serve
from ldlage.serving import uploads


def answers(client, status=200, **request):
    response = client.post("/v1/predict", **request)
    assert response.status_code == status, response.text
    return response.json()["predictions" if status == 200 else "detail"]


def test_answers_equal_the_command_lines(client, run, model, tmp_path):
    files = {f"{n}.png": encoded(a_gei(n)) for n in range(5)} | {"junk.png": b"x", "face.png": encoded(a_photo())}
    write(tmp_path, files)
    options = "--level", 0.8, "--between", 20, 29, "--rank", "--distribution"
    printed = pd.read_csv(
        io.StringIO(cli("predict", run, *(tmp_path / name for name in files), *options, status=1).stdout)
    )
    query = {"level": 0.8, "between": "20,29", "rank": True, "distribution": True}
    served = pd.DataFrame(answers(client, files=[("files", each) for each in files.items()], params=query))
    assert served["source"].tolist() == [source.rpartition("/")[2] for source in printed["source"]]
    assert (
        served["source"].tolist()[-2:] == ["face.png", "junk.png"] and served["probability"][:5].is_monotonic_decreasing
    )
    columns = ["age", "std", "lower", "upper", "probability", "error", "unfamiliar"]
    pd.testing.assert_frame_equal(served[columns].fillna(np.nan), printed[columns], check_dtype=False, atol=1.1e-6)
    assert served["distribution"][0] == pytest.approx(printed.loc[0, "p0":"p100"].tolist(), abs=1.1e-6)
    assert client.post("/v1/predict", content=files["0.png"]).json()["model"] == model.card.id


def test_every_form_of_input(client, model):
    walk, stack = film(walker(0), fps=15), np.stack([a_gei(n) for n in range(3)])
    gei = ldlage.gei(walk).image
    gif = encoded(walk[0], "GIF", save_all=True, append_images=[Image.fromarray(frame) for frame in walk[1:]])
    shuffled = [("frames", (name, encoded(frame))) for name, frame in sorted(frames("walk").items())]
    long_names = [("frames", (f"{n * 10**30}.png", encoded(frame))) for n, frame in enumerate(walk)]
    unnamed = [("frames", ("blob", encoded(frame))) for frame in walk]
    for request in (
        ({"content": c} for c in (encoded(gei), npy(walk), gif)),
        ({"files": f} for f in (shuffled, long_names, unnamed)),
    ):
        for each in request:
            (answer,) = answers(client, **each, params={"image": True})
            assert answer["age"] == pytest.approx(model.predict(gei)[0].age, abs=0.01)
            assert np.array_equal(Image.open(io.BytesIO(base64.b64decode(answer["image"].partition(",")[2]))), gei)
    stacked = [answer["age"] for answer in answers(client, content=npy(stack))]
    assert stacked == pytest.approx([answer.age for answer in model.predict(stack)], abs=0.01)
    (together,) = answers(client, content=npy(stack), params={"together": True})
    assert together["age"] == pytest.approx(np.mean(stacked), abs=0.02) and together["lower"] is None
    assert "too few calibration subjects" in together["note"]


def test_the_age_check_over_http(client, model):
    stack = np.stack([*(a_gei(n) for n in range(8)), 255 - a_gei(0)])
    passed = [each["at_least"] for each in answers(client, content=npy(stack), params={"at_least": 18, "risk": 0.1})]
    assert passed == [answer.at_least for answer in model.predict(stack, at_least=18, risk=0.1)]
    assert any(passed) and passed[-1] is False
    refusal = client.post("/v1/predict?at_least=18&risk=0.001", content=npy(stack))
    assert refusal.status_code == 422 and "needs 999 calibration subjects" in refusal.json()["detail"]


def test_callers_at_once_each_get_their_own(client, model):
    pictures = [a_gei(n) for n in range(8)]
    ages, bodies = [answer.age for answer in model.predict(pictures)], [*map(encoded, pictures)]

    def ask(n):
        parts = [bodies[n % 8], bodies[n % 8][: 50 + n], bodies[n * 3 % 8]]
        return answers(client, files=[("files", part) for part in parts])

    with ThreadPoolExecutor(16) as pool:
        for n, (first, broken, last) in enumerate(pool.map(ask, range(160))):
            assert [first["age"], last["age"]] == pytest.approx([ages[n % 8], ages[n * 3 % 8]], abs=0.01)
            assert broken["age"] is None and "damaged" in broken["error"]


def huge_png():
    return encoded(Image.new("1", (8000, 8000)))


@pytest.mark.parametrize(
    ("status", "cause", "request_of"),
    [
        (400, "Send an image", dict),
        (422, "not an image", lambda: {"content": b"file:///etc/passwd"}),
        (422, "not an image", lambda: {"json": {"url": "http://127.0.0.1:9/a.png"}}),
        (422, "not a readable .npy", lambda: {"content": npy(np.array([{}]))}),
        (422, "Bad option levle", lambda: {"content": b"x", "params": {"levle": 0.5}}),
        (422, "support a level of", lambda: {"content": b"x", "params": {"level": 0.9999}}),
        (422, "younger to older", lambda: {"content": b"x", "params": {"between": "9,1"}}),
        (422, "two ages from 0 with a comma", lambda: {"content": b"x", "params": {"between": "-4,x"}}),
        (400, "options go in", lambda: {"files": {"file": b"x"}}),
        (400, "malformed", lambda: {"content": b"x", "headers": {"Content-Type": "multipart/form-data"}}),
        (
            400,
            "cut short",
            lambda: {"content": b"--b\r\n", "headers": {"Content-Type": "multipart/form-data; boundary=b"}},
        ),
        (413, "1,024 images", lambda: {"files": [("files", b"x")] * 1025}),
        (
            413,
            "1,024 images",
            lambda: {"content": npy(np.full((2000, 9, 9), 128, "u1") // np.arange(1, 10, dtype="u1"))},
        ),
        (413, "pixels", lambda: {"files": [("files", huge_png())] * 9}),
        (413, "bytes", lambda: {"content": (bytes(2**20) for _ in range(66))}),
    ],
)
def test_a_bad_request_is_refused_by_cause(client, status, cause, request_of):
    assert cause in answers(client, status, **request_of())


def test_a_body_that_is_stated_too_large_is_refused_unread(client):
    with socket.create_connection((client.base_url.host, client.base_url.port), timeout=30) as link:
        head = f"POST /v1/predict HTTP/1.1\r\nHost: x\r\nX-API-Key: {KEY}\r\nContent-Length: {uploads.MAX_BYTES + 1}"
        link.sendall(head.encode() + b"\r\n\r\n")
        assert link.recv(12) == b"HTTP/1.1 413"


def test_stalled_uploads_block_neither_the_health_check_nor_an_answer(client):
    head = f"POST /v1/predict HTTP/1.1\r\nHost: x\r\nX-API-Key: {KEY}\r\nContent-Length: 9\r\n\r\n".encode()
    with contextlib.ExitStack() as links:
        for number in range(600):
            links.enter_context(socket.create_connection((client.base_url.host, client.base_url.port))).sendall(head)
            if number % 50 == 49:
                assert client.get("/healthz", timeout=15).status_code == 200
        assert answers(client, content=encoded(a_gei()), timeout=15)[0]["age"] > 0


@pytest.mark.slow
def test_the_work_stops_when_the_caller_hangs_up(client):
    long = filming.encode([np.zeros((540, 960, 3), "u1")] * 2000, np.arange(2000) / 30)
    with pytest.raises(httpx.ReadTimeout):
        answers(client, files=[("files", long)] * 16, timeout=httpx.Timeout(60, read=1))
    # Videos take turns, so this one would wait for minutes behind those.
    assert "damaged" in answers(client, 422, content=long[:999], timeout=15)


def test_a_gif_is_its_own_walk_and_frames_keep_to_their_walks(client, model):
    def ages(field, files):
        parts = [(field, (name, each if isinstance(each, bytes) else encoded(each))) for name, each in files.items()]
        return [each["age"] for each in answers(client, files=parts)]

    expected = pytest.approx([each.age for each in model.predict([a_gif(0), a_gif(1)])], abs=0.01)
    assert ages("frames", {"1.gif": a_gif(0), "2.gif": a_gif(1)}) == expected
    assert ages("frames", frames("w", 0, "a{}.png") | frames("w", 1, "b{}.png")) == expected
    assert ages("files", frames("a", 0) | frames("b", 1)) == expected
    twice = [("frames", (f"{n % 20}.png", encoded(a_gei()))) for n in range(40)]
    assert "same name" in answers(client, 400, files=twice)


def test_a_replica_that_starts_later_serves_the_model_that_was_deployed(run, model, tmp_path):
    shutil.copytree(run / "model", folder := tmp_path / "sweep/model")
    changed = model.card.changed(calibration=None)
    store.set_aside(str(folder))
    (folder / "model.json").write_text(changed.model_dump_json())
    for path in (folder, folder.parent):
        assert serve.working_model(str(path), "cpu", model_id=model.card.id).card == model.card
    assert serve.working_model(str(folder), "cpu").card.id == changed.id != model.card.id
    shutil.rmtree(tmp_path / "sweep/earlier-models")
    with pytest.raises(UserError, match=f"now holds model {changed.id}, not {model.card.id}"):
        serve.working_model(str(folder), "cpu", model_id=model.card.id)


def test_an_error_names_the_setting_of_serve(client, run):
    with pytest.raises(UserError, match=r"set serve\.device=cpu"):
        ldlage.serve(run, overrides={"serve.device": "gpu"})


def test_only_the_health_check_is_open_without_the_key(client, run):
    assert client.get("/v1/model", headers={"Host": "ages.example"}).status_code == 200
    assert httpx.get(f"{client.base_url}/healthz").json() == {"status": "ok"}
    for path in ("/", "/docs", "/openapi.json", "/metrics", "/v1/model", "/v1/predict"):
        for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Basic %"}, {"X-API-Key": b"\xff"}):
            assert httpx.get(f"{client.base_url}{path}", headers=headers).status_code == 401
    assert httpx.get(f"{client.base_url}/v1/model", auth=("", KEY)).json()["synthetic"] is True
    with pytest.raises(UserError, match="has a key"):
        ldlage.serve(run)
    assert "callers need a key" in cli("serve", run, "--host", "0.0.0.0", status=2).stderr


def test_metrics_count_requests_and_inputs(client):
    def counts():
        samples = (
            each for family in text_string_to_metric_families(client.get("/metrics").text) for each in family.samples
        )
        totals = collections.Counter()  # over replicas
        for sample in (sample for sample in samples if sample.name.endswith("_total")):
            totals[sample.labels.get("outcome") or sample.labels["status"]] += sample.value
        return totals

    before = counts()
    answers(client, files=[("files", encoded(a_gei())), ("files", encoded(a_photo())), ("files", b"x")])
    grown = {name: count - before.get(name, 0) for name, count in counts().items() if count != before.get(name)}
    assert grown == {"200": 1, "ok": 1, "unfamiliar": 1, "error": 1}


@pytest.mark.slow
def test_replicas_that_do_not_start_leave_the_old_model_serving(client, run, model, monkeypatch):
    build, changes = serve.build, iter([{"model": "/gone"}, {}])
    monkeypatch.setattr(deploy, "build", lambda arguments: build(arguments.model_copy(update=next(changes))))
    monkeypatch.setenv("LDLAGE_API_KEY", KEY)
    with pytest.raises(UserError, match=r"/gone holds no model.*The old model is serving"):
        ldlage.serve(run)
    assert client.post("/v1/predict", content=encoded(a_gei())).json()["model"] == model.card.id


@pytest.mark.slow
def test_load_adds_a_replica_and_the_metrics_cover_both(client, model):
    ray.serve.run(serve.build(serve.Arguments(model=model.url, max_replicas=2)), name=serve.NAME)
    files, enough = [("files", encoded(a_gei()))] * 16, []

    def ask():
        while not enough:
            answers(client, files=files)

    def replicas():
        families = text_string_to_metric_families(client.get("/metrics").text)
        return {s.labels["replica"] for family in families for s in family.samples if s.labels.get("status") == "200"}

    before = replicas()
    with ThreadPoolExecutor(32) as pool:
        asking = [pool.submit(ask) for _ in range(32)]
        try:
            wait_for(lambda: len(replicas() - before) == 2)
        finally:
            enough.append(True)
    assert [each.exception() for each in asking] == [None] * 32
