"""The manifests, built by kustomize and checked by a real API server and by promtool."""

import gzip
import json
import shutil
import subprocess
from contextlib import suppress

import httpx
import pytest
import yaml
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support import ROOT
from tests.support.kustomize import OVERLAYS, build
from tests.support.tools import eventually, free_port, started, tool
from vlmserve.cli import servefile

COLLECTIONS = {
    "RayService": "/apis/ray.io/v1/namespaces/default/rayservices",
    "NetworkPolicy": "/apis/networking.k8s.io/v1/namespaces/default/networkpolicies",
    "PersistentVolumeClaim": "/api/v1/namespaces/default/persistentvolumeclaims",
    "ConfigMap": "/api/v1/namespaces/default/configmaps",
    "Pod": "/api/v1/namespaces/default/pods",
}


def pods(service):
    cluster = service["spec"]["rayClusterConfig"]
    return [group["template"] for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"])]


@pytest.fixture(scope="module")
def apply(data, tmp_path_factory):
    folder, (store, peers, port) = tmp_path_factory.mktemp("kube"), (free_port() for _ in range(3))
    key = ec.generate_private_key(ec.SECP256R1())
    (folder / "key").write_bytes(
        key.private_bytes(
            pem.Encoding.PEM, pem.PrivateFormat.TraditionalOpenSSL, pem.NoEncryption()
        )
    )
    (folder / "tokens").write_text("token,admin,1,system:masters\n")
    etcd = {
        "listen-client-urls": f"http://127.0.0.1:{store}",
        "advertise-client-urls": f"http://127.0.0.1:{store}",
        "listen-peer-urls": f"http://127.0.0.1:{peers}",
    }
    server = {
        "etcd-servers": f"http://127.0.0.1:{store}",
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",
        "secure-port": port,
        "cert-dir": ".",
        "token-auth-file": "tokens",
        "service-account-issuer": "test",
        "service-account-key-file": "key",
        "service-account-signing-key-file": "key",
        "disable-admission-plugins": "ServiceAccount",
    }
    with (
        started(tool("etcd"), *(f"--{k}={v}" for k, v in etcd.items()), cwd=folder),
        started(tool("kube-apiserver"), *(f"--{k}={v}" for k, v in server.items()), cwd=folder),
        httpx.Client(
            base_url=f"https://127.0.0.1:{port}",
            headers={"Authorization": "Bearer token"},
            verify=False,
            trust_env=False,
            timeout=60,
        ) as api,
    ):

        def answers(path):
            with suppress(httpx.TransportError):
                return api.get(path).is_success

        eventually(lambda: answers("/api/v1/namespaces/default"))
        definition = yaml.safe_load(
            gzip.decompress((data / "ray.io_rayservices.yaml.gz").read_bytes())
        )
        api.post(
            "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", json=definition
        ).raise_for_status()
        eventually(lambda: answers(COLLECTIONS["RayService"]))
        yield lambda item: api.patch(
            f"{COLLECTIONS[item['kind']]}/{item['metadata']['name']}",
            params={"fieldValidation": "Strict", "fieldManager": "test"},
            headers={"Content-Type": "application/apply-patch+yaml"},
            content=json.dumps(item),
        )


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_the_embedded_config_is_the_shipped_one_on_all_addresses(overlay):
    service = build(f"overlays/{overlay}")["RayService"]
    shipped = servefile.load("docling" if overlay == "cpu" else f"gpu/{overlay}")
    shipped["http_options"]["host"] = "0.0.0.0"
    if overlay == "cpu":
        servefile.args_of(shipped)["models"][0]["replicas"] = {"max": 4}
    assert yaml.safe_load(service["spec"]["serveConfigV2"]) == shipped
    for pod in pods(service):
        key = next(
            v for v in pod["spec"]["containers"][0]["env"] if v["name"] == "VLMSERVE_API_KEY"
        )
        assert not key["valueFrom"]["secretKeyRef"].get("optional")
    cards = [
        p["spec"]["containers"][0]["resources"]["limits"].get("nvidia.com/gpu")
        for p in pods(service)
    ]
    assert cards == {"cpu": [None, None], "l4-pair": [None, "2", None]}.get(
        overlay, [None, "1", None]
    )
    secured = service["spec"]["rayClusterConfig"]["autoscalerOptions"]["securityContext"]
    assert secured == pod["spec"]["containers"][0]["securityContext"]


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_a_real_api_server_takes_it_strictly(apply, overlay):
    items = build(f"overlays/{overlay}")
    assert set(items) == {"RayService", "NetworkPolicy", "PersistentVolumeClaim"}
    # The CRD checks a pod's shape, but only a real Pod gets all of Kubernetes' checks.
    as_pods = [
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": f"{overlay}-{n}"},
            "spec": pod["spec"],
        }
        for n, pod in enumerate(pods(items["RayService"]))
    ]
    for item in (*items.values(), *as_pods, build("monitoring")["ConfigMap"]):
        assert (reply := apply(item)).is_success, reply.text
    items["RayService"]["spec"]["misspelt"] = 1
    assert "misspelt" in apply(items["RayService"]).json()["message"]


def test_the_operator_keeps_our_endpoint_label():
    (scraped,) = build("monitoring")["PodMonitor"]["spec"]["podMetricsEndpoints"]
    assert scraped["honorLabels"]


def test_promtool_passes_the_alerts(tmp_path):
    (tmp_path / "rules.yaml").write_text(yaml.dump(build("monitoring")["PrometheusRule"]["spec"]))
    shutil.copy(ROOT / "tests/support/alerts.yaml", tmp_path)
    subprocess.run([tool("promtool"), "check", "rules", "rules.yaml"], cwd=tmp_path, check=True)
    subprocess.run([tool("promtool"), "test", "rules", "alerts.yaml"], cwd=tmp_path, check=True)
