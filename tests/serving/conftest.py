import os
from unittest import mock

import httpx
import pytest
import ray.serve
from support import API_KEY, free_ports

import ldlage


@pytest.fixture(scope="module")
def client(run):
    with mock.patch.dict(os.environ, LDLAGE_API_KEY=API_KEY):
        endpoint = ldlage.serve(run, port=free_ports(1)[0])
    with httpx.Client(base_url=endpoint.url, headers={"Authorization": f"Bearer {API_KEY}"}, timeout=60) as client:
        yield client
    ray.serve.shutdown()
