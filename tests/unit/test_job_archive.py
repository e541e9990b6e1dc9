"""A live view that sets finished jobs aside shows what a fresh command would."""

import pytest
from msgspec.structs import replace

from kubectl_gputop.analysis.samples import SampleIndex
from kubectl_gputop.analysis.selection import Selection
from kubectl_gputop.analysis.snapshot import SnapshotRequest, build_snapshot
from kubectl_gputop.analysis.view import select
from kubectl_gputop.collect.informer_factory import InformerFactory
from kubectl_gputop.collect.inventory import Inventory
from kubectl_gputop.collect.job_cache import JobCache
from kubectl_gputop.demo import objects
from kubectl_gputop.demo.cluster import SimulatedApi
from kubectl_gputop.discovery.resources import GpuResources
from kubectl_gputop.discovery.states import State
from kubectl_gputop.kube.client import KubeClient, WatchEvent
from kubectl_gputop.model.samples import Metrics
from tests.support import ago, custom, node, pod, pytorch


def finished_job(name):
    job = objects.batch_job(f"ml/{name}", 1, ago(900)) | {"status": {"conditions": [objects.condition("Complete", 9)]}}
    return [job, objects.finish(pod(f"ml/{name}-0", 1, owner=job), ago(60))]


def find(inventory, kind, name):
    informer = inventory._informers[kind]
    return informer, next(item for item in informer.items() if item.name == name)


def send(informer, uid, item):
    informer._apply(WatchEvent(version="2", uid=uid, item=item))


def restart_job(inventory):
    informer, job = find(inventory, ("batch", "Job"), "done")
    send(informer, job.uid, replace(job, state=State()))


def delete_job(inventory):
    informer, job = find(inventory, ("batch", "Job"), "done")
    send(informer, job.uid, None)


def delete_pod(inventory):
    informer, finished = find(inventory, ("", "Pod"), "done-0")
    send(informer, finished.uid, None)


def add_running_pod(inventory):
    informer, running = find(inventory, ("", "Pod"), "train-master-0")
    _, finished = find(inventory, ("", "Pod"), "done-0")
    send(informer, "late", replace(running, name="done-1", uid="late", owner=finished.owner))


def name_namespace_owner(inventory):
    informer, namespace = find(inventory, ("", "Namespace"), "ml")
    send(informer, namespace.uid, replace(namespace, annotations={"owner": "ada"}))


def listed(state, selection):
    return select(build_snapshot(state, SampleIndex(Metrics(), 0), 0), selection).jobs


@pytest.mark.parametrize("change", [restart_job, delete_job, delete_pod, add_running_pod, name_namespace_owner])
def test_a_change_to_an_archived_job_shows_in_the_next_frame(change):
    cluster = [node(), custom("v1", "Namespace", "ml"), *pytorch("ml/train", 1, ["n1"])]
    cluster += [*finished_job("done"), *finished_job("other")]
    factory = InformerFactory(KubeClient(SimulatedApi(lambda: cluster), "", ""))
    inventory, cache = Inventory(factory, SnapshotRequest(with_namespaces=True), GpuResources()), JobCache()
    inventory.start()
    before = inventory.state(cache)
    assert [job.name for job in before.current_jobs] == ["train"]

    change(inventory)

    fresh, everything = inventory.state(), Selection(all_jobs=True)
    assert listed(fresh, everything) != listed(before, everything)
    for state in (inventory.state(cache), inventory.state(cache), inventory.state(cache)):
        for selection in (Selection(), everything, Selection(job_name="other")):
            assert listed(state, selection) == listed(fresh, selection)
