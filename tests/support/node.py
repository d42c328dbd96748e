"""A worker node on loopback, which `ray start` refuses to be: python -m tests.support.node GCS"""

import signal
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams

if __name__ == "__main__":
    params = RayParams(
        gcs_address=sys.argv[1],
        node_ip_address="127.0.0.1",
        resources={"worker": 1},
        object_store_memory=300_000_000,
        dashboard_agent_listen_port=0,
        min_worker_port=0,
        max_worker_port=0,
    )
    node = Node(params, head=False)
    print("joined", flush=True)
    signal.pause()
