"""Finding and killing the service's own processes, and requests whose answers tell them apart."""

import json
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from tests.support import data_url, events, pdf_of, user
from tests.support.florence import ANSWERS, picture

CORE = "engine core"
# The others are parts of the processes' titles.
VICTIMS = [CORE, ":Preprocess", ":Postprocess", ":Ingress", ":Engine-"]


def processes(pid, title):
    if title == CORE:
        # Its own title is set only if the environment's first variable was left unchanged.
        # A replica starts it before any other such process.
        marks = "VLLM::EngineCore", "--multiprocessing-fork"
        children = (processes(replica.pid, "") for replica in processes(pid, ":Engine-"))
        marked = ([p for p in ps if any(_is_called(p, m) for m in marks)] for ps in children)
        return [found[0] for found in marked if found]
    with suppress(psutil.NoSuchProcess):
        found = (p for p in psutil.Process(pid).children(recursive=True) if _is_called(p, title))
        return sorted(found, key=psutil.Process.create_time)
    return []


def _is_called(process, title):
    with suppress(psutil.Error):
        return title in " ".join(process.cmdline())


def kill(pid, title):
    """Kill the oldest such process among those that `pid` started."""
    victim = processes(pid, title)[0]
    victim.kill()
    return victim.pid


def redeploy(pid, file):
    """Send a new config to the service that `pid` runs."""
    environment = psutil.Process(pid).environ()
    path = Path(environment["HOME"], "new.json")
    path.write_text(json.dumps(file))
    command = [Path(sys.executable).with_name("serve"), "run", path, "--non-blocking"]
    subprocess.run([*command, "--address", "auto"], env=environment, check=True)


def right(http, number=0):
    path, body, is_right = mixed_request(number)
    reply = http.post(path, json=body)
    assert is_right(reply), (reply.status_code, reply.text)
    return True


@cache
def _files(colour, scale):
    image = picture(colour).resize((200 * scale, 100 * scale), 0)
    return data_url(image), data_url(pdf_of(image, image)), user(image, "<CAPTION>")


def mixed_request(number):
    """A path, a body, and the check that a reply is this request's own right answer."""
    colour, scale = ("red", "blue")[number // 5 % 2], 1 + number % 3
    image, pdf, messages = _files(colour, scale)
    left = {"red": 20.1, "blue": 100.1}[colour] * scale
    caption = ANSWERS[colour, "<CAPTION>"]

    def boxed(reply):
        found, said = reply.json()["results"]
        return abs(found["regions"][0]["box"][0] - left) < 0.01 and said["text"] == caption

    def read(reply):
        pages = [(p["markdown"], p["dimensions"]["width"]) for p in reply.json()["pages"]]
        return pages == [(f"{colour} page", 200 * scale)] * 2

    def said(reply):
        return reply.json()["choices"][0]["message"]["content"] == caption

    def streamed(reply):
        deltas = [chunk.get("choices", [{}])[0].get("delta", {}) for chunk in events(reply)]
        return '"error"' not in reply.text and "".join(d["content"] for d in deltas) == caption

    path, body, status, check = [
        ("/v1/tasks", {"image": image, "tasks": ["detect", "caption"]}, 200, boxed),
        ("/v1/ocr", {"document": {"document_url": pdf}}, 200, read),
        ("/v1/chat/completions", {"messages": messages}, 200, said),
        ("/v1/chat/completions", {"messages": messages, "stream": True}, 200, streamed),
        ("/v1/tasks", {"image": image[:202], "task": "detect"}, 400, lambda r: "image" in r.text),
    ][number % 5]
    return path, body | {"model": "generated"}, lambda r: r.status_code == status and check(r)
