"""Every change to Ray Serve, and every use of its private parts. Each fails if Serve changes."""

import logging
import pickle
from functools import cache
from typing import Any

import ray
from ray.serve._private import deployment_state, http_util, logging_utils, replica, router
from ray.serve.context import _get_global_client

from vlmserve.patching import relies_on

NO_ROOM = "s to be scheduled. "  # Serve's words, after 30 s with no room in the cluster
_send = router.AsyncioRouter._route_and_send_request_once
relies_on(deployment_state, NO_ROOM)
relies_on(replica, 'add_port_to_grpc_server(self._server, "[::]:0")', ".fetch_until_disconnect()")
relies_on(_send, "self._enable_strict_max_ongoing_requests", "if not with_rejection:")
relies_on(http_util.ASGIReceiveProxy.fetch_until_disconnect, "self._receive_asgi_messages(")


@cache
def apply() -> None:
    add_port, node = replica.add_port_to_grpc_server, ray.util.get_node_ip_address()
    host = f"[{node}]" if ":" in node else node
    # Serve would open its port for calls between replicas on all addresses.
    replica.add_port_to_grpc_server = lambda server, at: add_port(server, at.replace("[::]", host))
    # With its access log off, Serve would write no request ids to its log files.
    logging.getLogger("ray.serve").addFilter(logging_utils.ServeContextFilter())
    # Each message that these two spare costs both of its ends about half a millisecond.
    router.AsyncioRouter._route_and_send_request_once = _send_without_receipt
    http_util.ASGIReceiveProxy.fetch_until_disconnect = _fetch_body


def deployments_of(application: str) -> dict[str, Any]:
    """As plain dicts. `serve.status` takes 20 ms to check them, and holds up every request."""
    found = _get_global_client().get_serve_details()["applications"]
    return found[application]["deployments"] if application in found else {}


async def _send_without_receipt(caller: Any, *args: Any) -> Any:
    """A replica would first say that it has room. The router counts that too, and we retry."""
    caller._enable_strict_max_ongoing_requests = False
    return await _send(caller, *args)


async def _fetch_body(proxy: Any) -> None:
    """Serve would ask its proxy once more, to hear if the caller leaves. That cancels us anyway."""
    message = {"more_body": True}
    try:
        while message.get("more_body"):
            for message in pickle.loads(
                await proxy._receive_asgi_messages(proxy._request_metadata)
            ):
                proxy.queue.put_nowait(message)
    except Exception:  # the proxy has died, or has dropped the request
        proxy.queue.put_nowait({"type": "http.disconnect"})
