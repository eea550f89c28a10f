"""A Ray cluster of a head and two one-CPU nodes, as a process that takes orders on standard input."""

import sys

import ray
from ray.cluster_utils import Cluster

from ldlage.runtime import cluster

MEMORY = {"object_store_memory": 300 << 20, "memory": 4 << 30}

cluster.token_variables()
head = {"num_cpus": 0, "include_dashboard": True, "dashboard_host": "127.0.0.1", "dashboard_port": int(sys.argv[1])}
nodes = Cluster(initialize_head=True, head_node_args=head | MEMORY)
try:
    workers = [nodes.add_node(num_cpus=1, **MEMORY) for _ in range(2)]
    print("ready", nodes.address, flush=True)
    for order in sys.stdin:
        if order == "remove\n":
            nodes.remove_node(workers.pop(), allow_graceful=False)
        else:
            workers.append(nodes.add_node(num_cpus=1, **MEMORY))
        print("ready", nodes.address, flush=True)
finally:
    ray.shutdown()
    nodes.shutdown()
