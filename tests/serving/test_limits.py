"""What a replica takes on, and whom it answers without a key. The app runs in this process, so limits can be small."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import uvicorn
from PIL import Image
from support import a_gei, encoded, free_ports, wait_for

from ldlage.images import formats
from ldlage.serving import admission, api
from ldlage.serving.metrics import Metrics


@pytest.fixture
def local(model):
    (port,) = free_ports(1)
    server = uvicorn.Server(uvicorn.Config(api.create(model, Metrics("", ""), None, list), port=port, log_config=None))
    with ThreadPoolExecutor() as pool, httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as client:
        pool.submit(server.run)
        try:
            wait_for(lambda: server.started)
            yield client
        finally:
            server.should_exit = True


def post(client, content, **options):
    return client.post("/v1/predict", content=content, **options)


def stalled(client, sent=0):
    link = socket.create_connection(("127.0.0.1", client.base_url.port), timeout=60)
    link.sendall(b"POST /v1/predict HTTP/1.1\r\nHost: x\r\nContent-Length: 99999\r\n\r\n" + bytes(sent))
    return link


def test_a_stalled_body_is_cut_off_and_a_full_replica_refuses_until_then(local, monkeypatch):
    monkeypatch.setattr(admission, "SILENT_SECONDS", 3)
    monkeypatch.setattr(admission, "MAX_TOTAL_BYTES", 20_000)
    with stalled(local, 19_999) as slow:
        wait_for(lambda: post(local, b"xx").headers.get("Retry-After") == "1", 10)
        assert slow.recv(12) == b"HTTP/1.1 408"
    assert post(local, encoded(a_gei())).status_code == 200
    assert post(local, bytes(20_001)).status_code == 429


def test_the_upload_that_has_been_silent_longest_gives_way(local, monkeypatch):
    monkeypatch.setattr(admission, "MAX_ARRIVING", 1)
    with stalled(local) as first, stalled(local):
        first.settimeout(admission.SILENT_SECONDS / 2)
        assert post(local, encoded(a_gei())).status_code == 200 and first.recv(12) == b"HTTP/1.1 408"


def test_large_images_take_turns_and_neither_hold_up_small_ones_nor_queue_for_ever(local, monkeypatch):
    inside, go_on, flatten = [], threading.Event(), formats._load_8_bits

    def held(image):
        if image.width > 1000:
            inside.append(image)
            go_on.wait(60)
        return flatten(image)

    monkeypatch.setattr(formats, "_load_8_bits", held)
    monkeypatch.setattr(admission, "MAX_WAITING", 6)
    large, small = encoded(Image.new("1", (4100, 4100))), encoded(a_gei())
    with ThreadPoolExecutor(7) as pool:
        try:
            asked = [pool.submit(post, local, large) for _ in range(5)]
            wait_for(lambda: inside)
            assert post(local, small).status_code == 200 and len(inside) == 1
            asked += [pool.submit(post, local, large) for _ in range(2)]
            wait_for(lambda: any(each.done() for each in asked))
        finally:
            go_on.set()
    assert sorted(each.result().status_code for each in asked) == [*[422] * 6, 503]


@pytest.mark.parametrize(
    ("status", "headers"),
    [
        (200, {"Host": "localhost:8000", "Origin": "http://localhost:8000"}),
        (200, {"Host": "[::1]:8000"}),
        (200, {"Host": "ldlage-serve-svc:8000", "Origin": "http://ldlage-serve-svc:8000"}),
        (200, {"Host": "ldlage-serve-svc.lab.svc.cluster.local"}),
        (403, {"Host": "site.example", "Origin": "http://site.example"}),
        (403, {"Host": "localhost.site.example"}),
        (403, {"Origin": "https://site.example"}),
        (403, {"Origin": "null"}),
        (403, {"Host": "[:"}),
    ],
)
def test_without_a_key_another_sites_host_or_origin_is_refused(local, status, headers):
    assert post(local, encoded(a_gei()), headers=headers).status_code == status
