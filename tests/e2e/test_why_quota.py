from kubectl_gputop.demo import objects
from lab.processes import wait_for


def test_pods_that_the_real_quota_admission_refuses(plane, api, gputop, grant):
    hard = {"requests.nvidia.com/gpu": "12"}
    (quota,) = api.create(objects.make("v1", "ResourceQuota", "limited/gpu-quota", 0, spec={"hard": hard}))

    def used():
        return api.call("GET", api.path(quota))["status"].get("used", {}).get("requests.nvidia.com/gpu")

    def refused():
        events = api.call("GET", "/api/v1/namespaces/limited/events?fieldSelector=reason=FailedCreate")["items"]
        return any("exceeded quota" in event["message"] for event in events)

    with plane.controllers("resourcequota"):
        wait_for(used, "the quota controller")
        api.create(objects.batch_job("limited/train", 8, 0, {"parallelism": 2, "completions": 2}))
        wait_for(lambda: refused() and used() == "8", "the refusal of the second pod")
    grant("alice", ["pods", "jobs", "resourcequotas", "events"], ["list"], namespace="limited")
    users = (plane.kubeconfig, plane.write_kubeconfig("alice", "limited"))
    try:
        answers = [gputop.json("why train -n limited --source none", KUBECONFIG=user).items[0] for user in users]
    finally:
        for pod in api.call("GET", "/api/v1/namespaces/limited/pods")["items"]:
            api.delete(f"/api/v1/namespaces/limited/pods/{pod['metadata']['name']}")
    for answer in answers:
        assert answer["cause"] == "quota"
        assert "for 2 pods of 8 GPUs. Held back by quota gpu-quota: 8 of 12 used, 8 more needed" in answer["summary"]
        assert any("exceeded quota: gpu-quota" in fact["text"] for fact in answer["evidence"])
