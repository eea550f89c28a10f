"""`ldlage serve` against a plain Ray Serve deployment of the same weights: eager, one image a request.

Each server runs by itself, beside the client, and the plain one has default settings.
"""

import argparse
import asyncio
import contextlib
import io
import os
import secrets
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import aiohttp
import numpy as np
import psutil
import results
from geis import a_model, write_geis

PORT, CLIENTS, BATCH, SECONDS = 8765, 32, 64, 8
KEY = secrets.token_hex(16)


def plain(model: str) -> None:
    import torch
    from PIL import Image
    from ray import serve

    import ldlage
    from ldlage.runtime import cluster

    @serve.deployment
    class Plain:
        def __init__(self) -> None:
            self.network = ldlage.load(model, "cpu").network

        async def __call__(self, request: object) -> dict[str, float]:
            image = Image.open(io.BytesIO(await request.body())).convert("L")
            with torch.no_grad():
                p = self.network(torch.tensor(np.asarray(image))[None, None] / 255).softmax(1)[0]
            return {"age": float(p @ torch.arange(101.0))}

    with cluster.session():
        serve.start(http_options={"port": PORT})
        serve.run(Plain.bind())
        print("Serving", file=sys.stderr, flush=True)
        time.sleep(3600)


@contextlib.contextmanager
def server(*command: object) -> Iterator[None]:
    env = os.environ | {"LDLAGE_API_KEY": KEY}
    with subprocess.Popen([*map(str, command)], env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any(line.startswith("Serving") for line in process.stderr), "the server did not start"
            yield
        finally:
            family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
            for member in family:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()
            psutil.wait_procs(family, timeout=10)


async def load(bodies: list[tuple[bytes, str]], clients: int, seconds: float) -> list[float]:
    """The latency of each request."""
    latencies, end = [], time.perf_counter() + seconds

    async def client(session: aiohttp.ClientSession) -> None:
        while (began := time.perf_counter()) < end:
            body, kind = bodies[len(latencies) % len(bodies)]
            async with session.post("/v1/predict", data=body, headers={"Content-Type": kind}) as response:
                assert response.status == 200 and b'"age":null' not in await response.read()
            latencies.append(time.perf_counter() - began)

    async with aiohttp.ClientSession(f"http://127.0.0.1:{PORT}", headers={"X-API-Key": KEY}) as session:
        await asyncio.gather(*(client(session) for _ in range(clients)))
    return latencies


def measure(title: str, bodies: list[tuple[bytes, str]], clients: int, images: int = 1) -> tuple[float, str]:
    asyncio.run(load(bodies, clients, 3))
    began = time.perf_counter()
    latencies = asyncio.run(load(bodies, clients, SECONDS))
    rate = images * len(latencies) / (time.perf_counter() - began)
    words = "{:,.0f} images/s, p50 {:.1f} ms, p99 {:.1f} ms".format(rate, *1000 * np.quantile(latencies, [0.5, 0.99]))
    print(f"  {title}, {clients} clients: {words}", flush=True)
    return rate, words


def as_form(files: list[bytes]) -> tuple[bytes, str]:
    edge = secrets.token_hex(16)
    head = f'--{edge}\r\nContent-Disposition: form-data; name="files"; filename="a.png"\r\n\r\n'.encode()
    return b"".join(
        head + file + b"\r\n" for file in files
    ) + f"--{edge}--\r\n".encode(), f"multipart/form-data; boundary={edge}"


def main(options: argparse.Namespace) -> None:
    model = a_model(options.scratch)
    files = [path.read_bytes() for path in sorted(write_geis(options.scratch / "geis-600", 600).glob("GEI/*"))]
    singles = [(file, "image/png") for file in files]
    forms = [as_form(files[at : at + BATCH]) for at in range(0, len(files) - BATCH, BATCH)]
    ours = *results.LDLAGE, "serve", model, "--port", PORT
    with server(sys.executable, Path(__file__), "--plain", model):
        base, theirs = max(measure("Plain", singles, clients) for clients in (1, 2, 4, CLIENTS))  # it is best with few
    with server(*ours):
        measure("ldlage", singles, 1)
        rate, words = measure("ldlage", singles, CLIENTS)
        results.report("Serving single images", rate / base, 2.5, f"{words}; against {theirs}")
        rate, words = measure(f"ldlage, {BATCH} a request", forms, 4, BATCH)
        results.report("Serving batched requests", rate / base, 14, f"{words}; against {theirs}")


if __name__ == "__main__":
    parser = results.parser(__doc__)
    parser.add_argument("--plain", metavar="MODEL", help="only run the plain server")
    given = parser.parse_args()
    plain(given.plain) if given.plain else main(given)
