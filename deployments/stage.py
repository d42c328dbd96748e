"""What every deployment does as it starts."""

import logging
import os
from functools import cache
from typing import Any, NoReturn

import ray
from ray.serve._private import replica


class Stage:
    def __init__(self) -> None:
        _listen_only_on_node_address()


def end_replica(why: str) -> NoReturn:
    """Serve stops routing to a dead replica at once, but to an unhealthy one only after a while."""
    logging.getLogger("ray.serve").error("%s. This replica ends, and will be replaced.", why)
    os._exit(1)


@cache
def _listen_only_on_node_address() -> None:
    """Serve opens a port for calls between replicas on all addresses, and has no option for it."""
    add_port = replica.add_port_to_grpc_server
    node = ray.util.get_node_ip_address()
    host = f"[{node}]" if ":" in node else node

    def add_node_port(server: Any, address: str) -> Any:
        return add_port(server, address.replace("[::]", host))

    replica.add_port_to_grpc_server = add_node_port
