"""The CPU time that a photo costs each process, beside the time to decode and resize it."""

import io
import re
import statistics
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil
import typer
from PIL import Image

from benchmarks.load import load, photo
from benchmarks.meter import family
from tests.support import data_url, florence, serving
from tests.support.faults import CORE, processes

KINDS = "Proxy", "Ingress", "Preprocess", "Engine", "Postprocess", "raylet", "others"
TOTAL, DECODING = "All but the engine core", "Pillow's decode and resize, alone"
WAVE = 128  # a CPU engine's batch
# So few that the tower's cache answers, and the engine keeps a pace nearer to a card's.
# Nothing outside the engine core remembers an image.
FILES = [photo(seed) for seed in range(8)] * (WAVE // 8)


def decoding_ms() -> float:
    start = time.thread_time()
    for file in FILES:
        Image.open(io.BytesIO(file)).resize((768, 768), Image.Resampling.BICUBIC)
    return 1000 * (time.thread_time() - start) / len(FILES)


def cpu_ms(pid: int) -> Counter[str]:
    spent, cores = Counter[str](), processes(pid, CORE)
    for process in family(pid):
        with suppress(psutil.Error):
            found = re.search("|".join(KINDS), process.cmdline()[0])
            kind = CORE if process in cores else found[0] if found else "others"
            spent[kind] += 1000 * sum(process.cpu_times()[:2])
    return spent


def each_request(pid: int, send: Callable[[], int]) -> dict[str, float]:
    """Less what each process spends in the same time when it is idle."""
    before, start = cpu_ms(pid), time.monotonic()
    count = send()
    after, seconds = cpu_ms(pid), time.monotonic() - start
    time.sleep(5)
    idle = cpu_ms(pid) - after
    net = {k: max(0, after[k] - before[k] - idle[k] * seconds / 5) / count for k in KINDS}
    total = {TOTAL: sum(net.values()), DECODING: decoding_ms(), "Photos a second": count / seconds}
    return net | total | {"Idle, in ms a second": sum(idle[kind] for kind in KINDS) / 5}


def main(rounds: int = 5, waves: int = 4) -> None:
    bodies = [[{"image": data_url(file), "task": "detect", "max_tokens": 16}] for file in FILES]
    with tempfile.TemporaryDirectory() as folder:
        florence.save_microsoft(florence.trained(), Path(folder))
        with serving({"source": folder}, verbose=False) as http:
            url, pid = str(http.base_url.join("/v1/tasks")), http.pid
            (engine,), (preprocess,) = processes(pid, ":Engine-"), processes(pid, ":Preprocess")

            def steadily() -> int:
                return len(load(url, pid, bodies * waves, 32, lambda _: None)[0])

            def resume_when_all_wait() -> None:
                time.sleep(0.5)
                while preprocess.cpu_percent(0.2) > 10:
                    pass
                engine.resume()

            def in_waves() -> int:
                """Each process works through a backlog, as it does when it is the limit."""
                for _ in range(waves):
                    engine.suspend()
                    threading.Thread(target=resume_when_all_wait).start()
                    load(url, pid, bodies, WAVE, lambda _: None)
                return waves * WAVE

            in_waves()  # warms up
            runs = [[each_request(pid, way) for way in (in_waves, steadily)] for _ in range(rounds)]
    print("| CPU ms for each photo | In waves | Steadily |\n|---|---|---|")
    for name in runs[0][0]:
        cells = (statistics.median(run[way][name] for run in runs) for way in (0, 1))
        print("| {} | {:.1f} | {:.1f} |".format(name, *cells))


if __name__ == "__main__":
    typer.run(main)
