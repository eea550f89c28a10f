"""`ldlage serve` as a process of its own: under load, updated, broken, overloaded and fuzzed."""

import asyncio
import collections
import contextlib
import hashlib
import io
import json
import random
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import aiohttp
import httpx
import psutil
import pytest
import safetensors.torch
from PIL import Image
from support import a_gei, cli, encoded, free_ports, processes_named, start, wait_for

import ldlage
from ldlage.serving.admission import MAX_WAITING

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(run):
    (port,) = free_ports(1)
    with start("serve", run, "--port", port) as command:
        try:
            said = [next(command.stderr) for _ in range(3)]
            address = re.search(r"--address (\S+)", said[-1])[1]
            yield SimpleNamespace(url=f"http://127.0.0.1:{port}", port=port, address=address, process=command)
        finally:
            ray = psutil.Process(command.pid).children(recursive=True)
            command.send_signal(signal.SIGTERM)
        assert (command.wait(120), command.stderr.read()) == (0, "")
        assert psutil.wait_procs(ray, timeout=120)[1] == []


def replicas(server):
    return processes_named("ServeReplica", server.process)


def altered(run, folder, change):
    """Another model, whose last layer's bias is changed."""
    shutil.copytree(run / "model", folder)
    weights = safetensors.torch.load_file(folder / "weights.safetensors")
    change(weights["head.bias"])
    (folder / "weights.safetensors").write_bytes(data := safetensors.torch.save(weights))
    card = json.loads((folder / "model.json").read_text())
    (folder / "model.json").write_text(json.dumps(card | {"weights_sha256": hashlib.sha256(data).hexdigest()}))
    return folder


def listening(process):
    family = psutil.Process(process.pid).children(recursive=True)
    return [link.laddr for each in family for link in each.net_connections("tcp") if link.status == "LISTEN"]


def test_haproxy_takes_the_requests_and_every_port_is_on_loopback_even_after_an_update(server, run, tmp_path):
    newer = altered(run, tmp_path / "newer", lambda bias: bias.add_(1))
    for model in (newer, run):
        assert {each.ip.removeprefix("::ffff:") for each in listening(server.process)} == {"127.0.0.1"}
        cli("serve", model, "--address", server.address)
    haproxies = [each for each in psutil.Process(server.process.pid).children(True) if each.name() == "haproxy"]
    assert server.port in {link.laddr.port for each in haproxies for link in each.net_connections("tcp")}


def test_a_second_server_runs_beside_the_first_and_leaves_nothing_when_killed(server, run):
    (port,) = free_ports(1)
    with start("serve", run, "--port", port) as command:
        try:
            assert any(line.startswith("Serving") for line in command.stderr)
            for url in (server.url, f"http://127.0.0.1:{port}"):
                assert httpx.post(f"{url}/v1/predict", content=encoded(a_gei())).json()["predictions"][0]["age"] > 0
            assert not {*listening(command)} & {*listening(server.process)}
        finally:
            family = psutil.Process(command.pid).children(recursive=True)
            command.kill()
    assert psutil.wait_procs(family, timeout=120)[1] == []


def test_fuzzing_finds_no_server_error(server, tmp_path):
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json", "--checks", checks]
    result = subprocess.run(
        [*command, "--seed", "0", "--max-examples", "150"], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout


def test_sigterm_as_soon_as_it_is_healthy_ends_it_quietly(run):
    def healthy():
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/healthz").is_success

    (port,) = free_ports(1)
    with start("serve", run, "--port", port) as command:
        try:
            wait_for(healthy)
        finally:
            command.terminate()
        assert command.wait(120) == 0 and "SIGTERM" not in command.stderr.read()


def test_overload_gets_a_quick_refusal_with_retry_after(server):
    slow = encoded(Image.new("1", (8000, 8000)))

    async def flood():
        async with aiohttp.ClientSession(server.url, connector=aiohttp.TCPConnector(limit=0)) as session:
            asked = [asyncio.create_task(session.post("/v1/predict", data=slow)) for _ in range(2 * MAX_WAITING)]
            for answer in asyncio.as_completed(asked):
                if (response := await answer).status != 422:  # the image is blank
                    return response.status, response.headers["Retry-After"]
        return None

    assert asyncio.run(flood()) == (503, "1")
    wait_for(lambda: httpx.post(f"{server.url}/v1/predict", content=slow, timeout=60).status_code == 422)


def test_a_broken_model_leaves_the_old_one_serving(server, run, model, tmp_path):
    broken = altered(run, tmp_path / "nan", lambda bias: bias.fill_(float("nan")))
    assert "answers NaN" in cli("serve", broken, "--address", server.address, status=2).stderr
    assert httpx.get(f"{server.url}/v1/model").json()["model"] == model.card.id
    assert "Serve listens on" in cli("serve", run, "--address", server.address, "--port", 1, status=2).stderr
    assert "Cannot listen" in cli("serve", run, "--port", server.port, status=2).stderr


@pytest.mark.long
def test_20000_mixed_requests_across_an_update_and_a_killed_replica(server, run, model, tmp_path):
    newer = ldlage.load(altered(run, tmp_path / "newer", lambda bias: bias[50:].add_(2)))
    pictures = [a_gei(n) for n in range(40)]
    bodies, ages = [*map(encoded, pictures)], {m.card.id: [a.age for a in m.predict(pictures)] for m in (model, newer)}
    outcomes, memory, state = collections.Counter(), [], SimpleNamespace(phase="before", sent=0)

    async def ask(session, rng):
        picks = [rng.choice([None, *[rng.randrange(40)] * 4]) for _ in range(rng.choice([1, 1, 1, 4]))]
        parts = [rng.choice(bodies)[: rng.randrange(1, 400)] if n is None else bodies[n] for n in picks]
        form = aiohttp.FormData([("files", io.BytesIO(part)) for part in parts])
        async with session.post("/v1/predict", data=parts[0] if len(parts) == 1 else form) as response:
            if response.status == 200:
                found = await response.json()
                expected = [n is None or pytest.approx(ages[found["model"]][n], abs=0.011) for n in picks]
                assert [bool(each["error"]) or each["age"] for each in found["predictions"]] == expected
                return found["model"]
            return "refused" if (response.status, picks) == (422, [None]) else "failed"

    async def caller(session, seed):
        rng = random.Random(seed)
        while state.phase != "over":
            state.sent += 1
            try:
                outcome = await ask(session, rng)
            except aiohttp.ServerDisconnectedError:  # how HAProxy fails a request on a connection that was kept alive
                outcome = "failed"
            outcomes[state.phase, outcome] += 1

    async def requests(count):
        goal = state.sent + count
        while state.sent < goal:
            await asyncio.sleep(0.05)

    async def events():
        await requests(2000)
        await asyncio.to_thread(cli, "serve", newer.url, "--address", server.address)
        await requests(1000)
        state.phase = "killed"
        max(replicas(server), key=psutil.Process.create_time).kill()
        await requests(2000)
        state.phase = "after"
        for _ in range(2):
            processes = processes_named("^ray::.*(Replica|Proxy)", server.process)
            memory.append(sum(each.memory_info().rss for each in processes))
            await requests(max(10_000, 20_000 - state.sent) if len(memory) == 1 else 0)
        state.phase = "over"

    async def main():
        async with aiohttp.ClientSession(server.url) as session, asyncio.timeout(1200):
            await asyncio.gather(events(), *(caller(session, seed) for seed in range(64)))

    asyncio.run(main())
    print(dict(outcomes), [size >> 20 for size in memory])
    assert sum(outcomes.values()) >= 20_000 and outcomes["before", newer.card.id] and outcomes["before", model.card.id]
    assert outcomes["before", "failed"] == outcomes["after", "failed"] == outcomes["after", model.card.id] == 0
    assert outcomes["killed", "failed"] <= 64  # those that were in the replica
    assert memory[1] < 1.1 * memory[0]
