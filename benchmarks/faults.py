"""Overloads the service, kills a process of each stage, and checks every single reply."""

import asyncio
import tempfile
import time
from collections import Counter
from pathlib import Path

import httpx
import typer

from tests.support import florence, serving
from tests.support.faults import VICTIMS, kill, mixed_request


async def outcome(client: httpx.AsyncClient, number: int) -> str:
    path, body, is_right = mixed_request(number)
    try:
        reply = await client.post(path, json=body)
    except httpx.TimeoutException:
        return "HUNG"
    except httpx.TransportError:
        return "retryable: connection lost"
    if is_right(reply):
        return "right"
    if reply.status_code in (429, 503, 504):
        return f"retryable: {reply.status_code}"
    if reply.status_code == 200 and '"code":"unavailable"' in reply.text:
        return "retryable: error in a stream"
    # Serve's proxy answers this itself for the requests of an ingress replica that died.
    if (reply.status_code, reply.text) == (500, "Internal Server Error"):
        return "retryable: 500 from Serve's proxy"
    return f"WRONG: {reply.status_code} {reply.text[:200]}"


async def run(url: str, pid: int, requests: int) -> Counter[str]:
    limits = httpx.Limits(max_connections=None)
    async with httpx.AsyncClient(
        base_url=url, timeout=300, limits=limits, trust_env=False
    ) as client:

        async def steady(first: int) -> None:
            for number in range(first, first + 20):
                assert await outcome(client, number) == "right"

        await steady(0)
        start = time.monotonic()
        await asyncio.gather(*(steady(20 * n) for n in range(1, 7)))
        capacity = 120 / (time.monotonic() - start)
        print(f"capacity {capacity:.1f} requests/s; sending {5 * capacity:.1f}")

        victims = {requests * (n + 1) // (len(VICTIMS) + 1): v for n, v in enumerate(VICTIMS)}
        sent, start = [], time.monotonic()
        for number in range(requests):
            await asyncio.sleep(start + number / (5 * capacity) - time.monotonic())
            sent.append(asyncio.create_task(outcome(client, number)))
            if number in victims:
                print(
                    f"request {number}: killed {victims[number]}, pid {kill(pid, victims[number])}"
                )
        counts = Counter(await asyncio.gather(*sent))
        print(f"sent and answered in {time.monotonic() - start:.0f} s")
        await steady(0)  # and it still works
        return counts


def main(requests: int = 2000) -> None:
    with tempfile.TemporaryDirectory() as folder:
        florence.save_microsoft(florence.trained(), Path(folder))
        model = {"source": folder, "name": "generated", "replicas": 2}
        stages = {name: {"replicas": 2} for name in ("ingress", "preprocess", "postprocess")}
        with serving(model, limits={"queued_requests": 32}, verbose=False, **stages) as http:
            counts = asyncio.run(run(str(http.base_url), http.pid, requests))
    for name, count in counts.most_common():
        print(f"{count:5}  {name}")
    raise typer.Exit(any(name.startswith(("WRONG", "HUNG")) for name in counts))


if __name__ == "__main__":
    typer.run(main)
