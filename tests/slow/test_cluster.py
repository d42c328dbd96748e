"""A local Ray cluster of three nodes, watched by a real Prometheus. The tests run in order."""

import itertools
import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

import httpx
import psutil
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support import ROOT, data_url, ok, serve_file
from tests.support import florence as generated
from tests.support.faults import CORE, mixed_request, processes, redeploy, right
from tests.support.tools import eventually, free_port, started, tool
from vlmserve.cli import servefile
from vlmserve.cli.service import running

HEAD = "node:__internal_head__"
PLACES = {
    "Ingress": HEAD,
    "Uploads": HEAD,
    "Preprocess": HEAD,
    "Postprocess": "worker",
    "Engine-generated": "worker",
}
GPU_PANELS = {"GPU use", "GPU memory"}
NODES = """import json, ray
ray.init("auto")
print(json.dumps([ray.get_runtime_context().gcs_address, ray.nodes()]))"""


def ask_ray(environment):
    printed = subprocess.check_output([sys.executable, "-c", NODES], env=environment, text=True)
    return json.loads(next(line for line in printed.splitlines() if line.startswith('["')))


@pytest.fixture(scope="module")
def cluster(florence):
    model = {
        "source": str(florence),
        "name": "generated",
        "replicas": {"min": 0, "max": 2, "target": 6, "idle_seconds": 20},
    }
    file = serve_file(model, ingress={"replicas": 2})
    file["applications"][0]["deployments"] = [
        {"name": name, "ray_actor_options": {"num_cpus": 0.05, "resources": {place: 0.01}}}
        for name, place in PLACES.items()
    ]
    file["proxy_location"] = "HeadOnly"  # here, the nodes' proxies would share one port
    found = SimpleNamespace(workers=[], file=file)
    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_AUTH_SKIP_METRICS", "1")  # as in the pods

        def join(status):
            if status.startswith("Loading") and not found.workers:
                found.environment = processes(os.getpid(), "vlmserve.deployments.cluster.local")[
                    0
                ].environ()
                command = sys.executable, "-m", "tests.support.node", ask_ray(found.environment)[0]
                for _ in range(2):
                    node = started(
                        *command, env=found.environment, cwd=ROOT, stdout=subprocess.PIPE
                    )
                    found.workers.append(stack.enter_context(node))
                    # One at a time, or both pick the same names for their sockets.
                    assert b"joined\n" in found.workers[-1].stdout

        with (
            running(file, True, join) as service,
            httpx.Client(
                base_url=service.url, timeout=300, trust_env=False, limits=httpx.Limits()
            ) as http,
        ):
            found.http, found.head = http, service.process.pid
            yield found


def engines(cluster):
    return [p for node in cluster.workers if node.poll() is None for p in processes(node.pid, CORE)]


@contextmanager
def under_load(http, callers):
    """Every reply must be right. Streams are left out: one that loses its node cannot go on."""
    done, numbers = threading.Event(), itertools.count()

    def call():
        while not done.is_set():
            if (number := next(numbers)) % 5 != 3:
                right(http, number)

    with ThreadPoolExecutor(callers) as pool:
        calls = [pool.submit(call) for _ in range(callers)]
        try:
            yield numbers
        finally:
            done.set()
    for caller in calls:
        caller.result()


def test_stages_are_on_different_nodes(cluster):
    right(cluster.http, 0)
    assert len(engines(cluster)) == 1
    assert processes(cluster.head, ":Preprocess") and not processes(cluster.head, ":Engine-")


def test_counters_match_the_requests_and_every_panel_has_data(cluster, tmp_path):
    monitor = yaml.safe_load((ROOT / "k8s/monitoring/podmonitor.yaml").read_text())
    renames = [
        {
            "source_labels": r["sourceLabels"],
            "regex": r["regex"],
            "target_label": r["targetLabel"],
            "replacement": r["replacement"],
        }
        for r in monitor["spec"]["podMetricsEndpoints"][0]["metricRelabelings"]
    ]
    targets = [f"127.0.0.1:{node['MetricsExportPort']}" for node in ask_ray(cluster.environment)[1]]
    job = {"job_name": "pods", "scrape_interval": "2s", "static_configs": [{"targets": targets}]}
    (tmp_path / "prometheus.yml").write_text(
        yaml.dump({"scrape_configs": [job | {"metric_relabel_configs": renames}]})
    )
    address = f"127.0.0.1:{free_port()}"
    flags = (
        f"--web.listen-address={address}",
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
    )

    def query(expression):
        with suppress(httpx.TransportError, ValueError):
            text = expression.replace("$__rate_interval", "2m")
            reply = httpx.get(
                f"http://{address}/api/v1/query", params={"query": text}, trust_env=False
            )
            return [float(series["value"][1]) for series in reply.json()["data"]["result"]]

    def counted_by_the_service():
        families = text_string_to_metric_families(cluster.http.get("/metrics").text)
        samples = (
            s for family in families for s in family.samples if s.name == "vlmserve_requests_total"
        )
        return [s.value for s in samples if s.labels["task"] == "prompt"]

    def ask(number):
        body = {
            "image": data_url(generated.picture("red")),
            "task": f"words of caller {number}",
            "max_tokens": 1,
        }
        ok(cluster.http.post("/v1/tasks", json=body))

    panels = [
        p
        for path in ROOT.glob("k8s/monitoring/dashboards/*.json")
        for p in json.loads(path.read_text())["panels"]
    ]
    expressions = [t["expr"] for p in panels if p["title"] not in GPU_PANELS for t in p["targets"]]
    with (
        started(tool("prometheus"), *flags, cwd=tmp_path),
        under_load(cluster.http, 2),
    ):
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(ask, range(40)))
        eventually(lambda: query('sum(vlmserve_requests_total{task="prompt"})') == [40], 60)
        counts = counted_by_the_service()
        assert (sum(counts), len(counts)) == (40, 2)  # one series for each ingress replica
        for expression in expressions:
            print(expression)
            eventually(lambda: query(expression), 40)  # noqa: B023
    assert "words of caller" not in cluster.http.get("/metrics").text


def test_load_adds_a_replica_and_the_work_outlives_a_node(cluster):
    lost = next(node for node in cluster.workers if processes(node.pid, CORE))
    with under_load(cluster.http, 24) as numbers:
        # Requests pile up behind a paused engine, and leave the cores free for the next to start.
        engines(cluster)[0].suspend()
        eventually(lambda: len(engines(cluster)) == 2)
        for process in [
            psutil.Process(lost.pid),
            *psutil.Process(lost.pid).children(recursive=True),
        ]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        at_loss = next(numbers)
        eventually(lambda: (time.sleep(2), next(numbers) > at_loss + 100)[1], 240)
    eventually(lambda: cluster.http.get("/health").status_code == 200)


def test_an_idle_engine_is_healthy_and_only_work_wakes_it(cluster):
    http = cluster.http
    eventually(
        lambda: (
            http.get("/health").json()["models"] == {"generated": "idle"} and not engines(cluster)
        ),
        240,
    )
    for _ in range(8):
        assert all(
            http.get(path).status_code == 200 for path in ("/health", "/v1/models", "/metrics")
        )
        assert ok(http.post("/tokenize", json={"prompt": "a"}))["count"] > 0
        time.sleep(0.5)
    assert http.get("/health").json()["models"] == {"generated": "idle"}
    right(http, 0)


def test_one_failed_model_leaves_the_others_serving(cluster, tmp_path):
    broken = generated.save_microsoft(
        generated.untrained(), tmp_path, lambda t: t.pop("image_proj_norm.bias")
    )
    servefile.args_of(cluster.file)["models"].append({"source": str(broken), "name": "broken"})
    redeploy(cluster.head, cluster.file)
    http = cluster.http
    eventually(
        lambda: http.get("/health").json()["models"] == {"generated": "ready", "broken": "failed"}
    )
    assert (http.get("/health").status_code, http.get("/-/healthz").status_code) == (503, 200)
    right(http, 0)
    assert (
        http.post(
            "/v1/tasks", json=mixed_request(0)[1] | {"model": "broken"}, timeout=30
        ).status_code
        == 503
    )
