"""What Serve does in and around a replica, and has no option for."""

from functools import cache
from typing import Any

import ray
from ray.serve._private import deployment_state, replica
from ray.serve.schema import DeploymentStatusOverview

from vlmserve.patching import relies_on


@cache
def listen_only_on_node_address() -> None:
    """Serve opens a port for calls between replicas on all addresses."""
    relies_on(replica, 'add_port_to_grpc_server(self._server, "[::]:0")')
    add_port = replica.add_port_to_grpc_server
    node = ray.util.get_node_ip_address()
    host = f"[{node}]" if ":" in node else node

    def add_node_port(server: Any, address: str) -> Any:
        return add_port(server, address.replace("[::]", host))

    replica.add_port_to_grpc_server = add_node_port


def finds_no_room(stage: DeploymentStatusOverview) -> bool:
    """Serve says so only in words, after 30 s."""
    relies_on(deployment_state, "s to be scheduled. ")
    return "to be scheduled" in stage.message
