import pytest

from kubectl_gputop.collect.informer_factory import InformerFactory
from kubectl_gputop.collect.lookups import ClusterLookups
from kubectl_gputop.commands.fit import admit
from kubectl_gputop.demo.cluster import SimulatedApi
from kubectl_gputop.demo.objects import GPU, make, template
from kubectl_gputop.discovery.demands import DemandReader
from kubectl_gputop.discovery.resources import GpuResources
from kubectl_gputop.kube.client import KubeClient
from kubectl_gputop.metrics.source import NoSource

KUEUE = "kueue.x-k8s.io/v1beta2"
LOCAL_QUEUE = make(KUEUE, "LocalQueue", "a/main", 0, spec={"clusterQueue": "ours"})


def ask(objects, *templates, queue=None):
    factory = InformerFactory(KubeClient(SimulatedApi(lambda: objects), "test", "a"))
    factory.start()
    gang = [DemandReader(GpuResources()).pod_set("", 1, entry) for entry in templates]
    return admit(ClusterLookups(factory, NoSource()), "a", gang, queue)


def verdict(admission):
    return admission.obstacle.cause if admission.obstacle else "unknown" if admission.unchecked else "admitted"


def quota(hard, **spec):
    return make("v1", "ResourceQuota", "a/q", 0, spec=spec, status={"hard": hard, "used": dict.fromkeys(hard, "0")})


def cluster_queue(name, used, **spec):
    flavors = [{"name": "h100", "resources": [{"name": GPU, "nominalQuota": 8, "total": used}]}]
    spec["resourceGroups"] = [{"flavors": flavors}]
    return make(KUEUE, "ClusterQueue", name, 0, spec=spec, status={"flavorsReservation": flavors})


@pytest.mark.parametrize(
    ("hard", "expected"),
    [({"cpu": "2"}, "admitted"), ({"limits.cpu": "2"}, "quota"), ({"requests.memory": "1Gi"}, "unknown")],
)
def test_requests_and_limits_are_charged_apart(hard, expected):
    pod = template({"cpu": "4"})
    pod["spec"]["containers"][0]["resources"]["requests"] = {"cpu": "2"}
    assert verdict(ask([quota(hard)], pod)) == expected


@pytest.mark.parametrize(("priority", "expected"), [("high", "quota"), ("low", "admitted"), (None, "unknown")])
def test_a_quota_for_one_priority_class(priority, expected):
    scope = {"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}
    limit = quota({f"requests.{GPU}": "4"}, scopeSelector={"matchExpressions": [scope]})
    assert verdict(ask([limit], template(8, priorityClassName=priority))) == expected


@pytest.mark.parametrize(
    ("queues", "expected"),
    [
        ([cluster_queue("ours", 4)], "admitted"),
        ([cluster_queue("ours", 5)], "queued"),
        ([cluster_queue("ours", 0, stopPolicy="Hold")], "queued"),
        ([cluster_queue("ours", 8, cohortName="c"), cluster_queue("theirs", 4, cohortName="c")], "admitted"),
        ([cluster_queue("ours", 8, cohortName="c"), cluster_queue("theirs", 5, cohortName="c")], "unknown"),
    ],
)
def test_a_cluster_queue_admits_what_it_has_or_can_borrow(queues, expected):
    assert verdict(ask([LOCAL_QUEUE, *queues], template(4), queue="main")) == expected


def test_without_demands_only_the_limits_on_pods_are_listed():
    admission = ask([LOCAL_QUEUE, cluster_queue("ours", 5), quota({f"requests.{GPU}": "4", "secrets": "9"})])
    rows = [(limit.kind, limit.name, limit.used, limit.limit) for limit in admission.quotas]
    assert rows == [("LocalQueue", "main", 5, 8), ("ResourceQuota", "q", 0, 4)]
