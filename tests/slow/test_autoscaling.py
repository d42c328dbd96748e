"""Each overlay's workers, as Ray's autoscaler would add and remove them for our replicas."""

import itertools
from collections import Counter
from types import SimpleNamespace

import pytest
import ray
import yaml
from ray._raylet import IMPLICIT_RESOURCE_PREFIX
from ray.autoscaler._private.kuberay.autoscaling_config import (
    _derive_autoscaling_config_from_ray_cr,
)
from ray.autoscaler.v2.instance_manager.config import AutoscalingConfig
from ray.autoscaler.v2.scheduler import ResourceDemandScheduler, SchedulingRequest
from ray.autoscaler.v2.schema import AutoscalerInstance
from ray.autoscaler.v2.utils import ResourceRequestUtil
from ray.core.generated.autoscaler_pb2 import NodeState
from ray.core.generated.instance_manager_pb2 import Instance, NodeKind
from ray.serve._private.build_app import build_app
from ray.serve._private.common import DeploymentID, ReplicaID
from ray.serve._private.deployment_scheduler import (
    DeploymentScheduler,
    SpreadDeploymentSchedulingPolicy,
)

from tests.support import weightless
from tests.support.kustomize import OVERLAYS, build
from vlmserve.cli import servefile
from vlmserve.deployments import app


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("weightless")


class Cluster:
    """Stands for Kubernetes and the raylets. Ray's own code decides what starts and what stops."""

    def __init__(self, spec, deployments):
        resource = {"metadata": {"name": "a", "namespace": "a"}, "spec": spec}
        self.config = AutoscalingConfig(_derive_autoscaling_config_from_ray_cr(resource), True)
        self.types = self.config.get_node_type_configs()
        self.deployments = {DeploymentID(d.name, "vlmserve"): d for d in deployments}
        self.nodes, self.places, self.waiting, self.names = {}, {}, [], itertools.count()
        labels = SimpleNamespace(get_node_labels=lambda node: {})
        self.serve = DeploymentScheduler(labels, "head", None)
        for id_ in self.deployments:
            self.serve.on_deployment_created(id_, SpreadDeploymentSchedulingPolicy())

    def demand(self, replica):
        config = self.deployments[replica.deployment_id]._replica_config
        apart = {f"{IMPLICIT_RESOURCE_PREFIX}{replica.deployment_id.name}": 1}
        wanted = {name: amount for name, amount in config.resource_dict.items() if amount}
        return wanted | (apart if config.max_replicas_per_node else {})

    def free(self, node):
        free = Counter(self.types[self.nodes[node]].resources)
        free.update({f"{IMPLICIT_RESOURCE_PREFIX}{id_.name}": 1 for id_ in self.deployments})
        for replica in (r for r, place in self.places.items() if place == node):
            free.subtract(self.demand(replica))
        return free

    def scale(self, busy):
        """The deployments named in `busy` get their most replicas, and the rest their least."""
        for id_, deployment in self.deployments.items():
            limits, count = (
                deployment._deployment_config.autoscaling_config,
                deployment.num_replicas,
            )
            if limits:
                count = limits.max_replicas if id_.name in busy else limits.min_replicas
            more = count - sum(replica.deployment_id == id_ for replica in self.places)
            self.waiting += [ReplicaID(str(next(self.names)), id_) for _ in range(more)]
            for replica in self.serve._get_replicas_to_stop(id_, -more) if more < 0 else ():
                self.serve.on_replica_stopping(replica)
                del self.places[replica]
        for _ in range(4):
            self.place()
            self.autoscale()
        return Counter(self.nodes.values())

    def place(self):
        """Spread, as Serve's replicas are by default."""
        for replica in list(self.waiting):
            wanted = self.demand(replica).items()
            fitting = [n for n in self.nodes if all(self.free(n)[k] >= v - 1e-6 for k, v in wanted)]
            if fitting:
                self.places[replica] = min(fitting, key=list(self.places.values()).count)
                self.serve.on_replica_running(replica, self.places[replica])
                self.waiting.remove(replica)

    def autoscale(self):
        demands = [ResourceRequestUtil.make(self.demand(replica)) for replica in self.waiting]
        reply = ResourceDemandScheduler().schedule(
            SchedulingRequest(
                disable_launch_config_check=True,
                node_type_configs=self.types,
                max_num_nodes=self.config.get_max_num_nodes(),
                idle_timeout_s=self.config.get_idle_timeout_s(),
                resource_requests=ResourceRequestUtil.group_by_count(demands),
                current_instances=list(map(self.instance, self.nodes)),
            )
        )
        for ended in reply.to_terminate:
            del self.nodes[ended.instance_id]
        for launch in reply.to_launch:
            self.nodes |= {str(next(self.names)): launch.instance_type for _ in range(launch.count)}

    def instance(self, node):
        kind = self.nodes[node]
        state = NodeState(
            node_id=node.encode(),
            total_resources=self.types[kind].resources,
            available_resources=self.free(node),
            idle_duration_ms=0 if node in self.places.values() else 10**6,
        )
        running = Instance(instance_id=node, instance_type=kind, status=Instance.RAY_RUNNING)
        running.node_id, running.node_kind = node, NodeKind.WORKER
        return AutoscalerInstance(ray_node=state, im_instance=running, cloud_instance_id=node)


def deployed(overlay, folder, monkeypatch):
    """As the head builds it, before any worker is up."""
    spec = build(f"overlays/{overlay}")["RayService"]["spec"]
    args = weightless.with_stand_ins(
        servefile.args_of(yaml.safe_load(spec["serveConfigV2"])), folder
    )
    monkeypatch.setenv("RAY_CLOUD_INSTANCE_ID", "the-head")
    monkeypatch.setattr(ray, "nodes", list)
    built = app.build(args | {"device": "cpu" if overlay == "cpu" else "gpu"})
    deployments = build_app(built, name="vlmserve", make_deployment_handle=lambda *_: None)
    return spec["rayClusterConfig"], deployments.deployments


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_it_grows_with_the_load_and_shrinks_again(overlay, folder, monkeypatch):
    spec, deployments = deployed(overlay, folder, monkeypatch)
    cluster, names = Cluster(spec, deployments), [d.name for d in deployments]
    engines = [name for name in names if name.startswith("Engine")]
    group, least = ("workers", {}) if overlay == "cpu" else ("cards", {"workers": 1})
    assert cluster.scale([]) == least | {group: 1}
    assert cluster.scale(engines[:1]) == least | {group: 4}  # one busy model is enough
    most = cluster.scale(names)
    assert not cluster.waiting
    assert most["workers"] >= 8 and most["cards"] == (0 if overlay == "cpu" else 4)
    rest = cluster.scale([])
    # Serve moves no replica, so the few that are left may lie on two of the cheap workers.
    assert rest["cards"] == most["cards"] // 4 and rest["workers"] <= 2
    assert {d._deployment_config.max_surge_percent for d in deployments} == {25}
    if overlay == "l4-pair":
        assert [cluster.demand(r)["GPU"] for r in cluster.places if "GPU" in cluster.demand(r)] == [
            2
        ]


def test_a_group_that_does_not_name_its_card_would_never_grow(folder, monkeypatch):
    spec, deployments = deployed("l4", folder, monkeypatch)
    del spec["workerGroupSpecs"][0]["rayStartParams"]["resources"]
    cluster = Cluster(spec, deployments)
    assert cluster.scale(["Engine-florence"])["cards"] == 1
    assert cluster.waiting
