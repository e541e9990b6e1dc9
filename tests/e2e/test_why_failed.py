"""`why` for a failed job, with logs through the real API server and XIDs from the real Prometheus."""

from kubectl_gputop.demo.objects import condition, finish, stamp
from lab.kubelet import serve_logs
from tests.support import XID, ago, gpu, node, pick, pytorch, until


def failed_job(api):
    job, *pods = pytorch("a/train", 1, ["n1", "n2"])
    job["status"] = {"conditions": [condition("Failed", ago(60))]}
    api.create(node("n1"), node("n2"), job, *(finish(pod, ago(60), 1) for pod in pods))


def test_logs_name_the_first_pod_to_fail_and_are_optional(plane, api, gputop, grant, cleanup):
    failed_job(api)
    logs = {
        "a/train-master-0/main": f"{stamp(ago(65))} [rank0]: Connection closed by remote peer\n",
        "a/train-worker-0/main": f"{stamp(ago(70))} [rank1]: CUDA out of memory. Tried to allocate 2.00 GiB.\n",
    }
    for name in ("n1", "n2"):
        serve_logs(plane, name, lambda container, previous: logs[container], cleanup)
    (item,) = gputop.json("why train -n a --source=none").items
    assert pick(item, "cause", "pod", "node", "victims") == ("gpu-oom", "train-worker-0", "n2", ["train-master-0"])
    grant("ada", ["pods", "pytorchjobs", "events"], ["list"], "a")
    result = gputop.json("why train -n a --source=none --as ada", code=3)
    assert pick(result.items[0], "cause", "pod") == ("unknown", None)
    assert "may not get pods/log in namespace a" in result.out


def test_a_new_xid_is_the_cause_and_an_old_one_is_not(plane, api, gputop, prometheus, cleanup):
    failed_job(api)
    for name in ("n1", "n2"):
        serve_logs(plane, name, lambda container, previous: "", cleanup)
    lines = gpu("a/train-master-0", extra={XID: 48}) + gpu("a/train-worker-0", host="n2", extra={XID: until(90, 0, 79)})
    prometheus.publish(lines, history=900)
    (item,) = gputop.json("why train -n a").items
    assert pick(item, "cause", "pod", "node") == ("hardware", "train-worker-0", "n2")


def test_prometheus_remembers_a_deleted_job(api, gputop, prometheus):
    prometheus.publish(
        gpu("a/gone-worker-0", duty=until(600, 90, None), used=None, free=None, power=None, temp=None) + gpu(index=1),
        history=4200,
    )
    (item,) = gputop.json("why gone -n a", code=3).items
    assert item["status"] == "Deleted" and "held 1.0 GPU-hours" in item["summary"]
    gputop("why never -n a", code=1)
