"""When a number is missing, the warning and `doctor` name the cause for that node."""

from tests.support import gpu, node, pod, waiting


def test_each_node_gets_its_own_cause(api, prometheus, gputop):
    hosts = ("fine", "unlabelled", "gke", "no-duty", "no-memory", "bare", "crashing")
    api.create(
        *(node(host, 1, labels={"cloud.google.com/gke-nodepool": "a"} if host == "gke" else {}) for host in hosts),
        *(pod(f"a/on-{host}", 1, host) for host in hosts),
        pod("monitoring/dcgm-exporter-1", 0, "fine"),
        waiting(pod("monitoring/dcgm-exporter-2", 0, "crashing"), "CrashLoopBackOff", "Running"),
    )
    prometheus.publish(
        gpu("a/on-fine", host="fine")
        + gpu(None, host="unlabelled")
        + gpu(None, host="gke")
        + gpu("a/on-no-duty", host="no-duty", duty=None)
        + gpu("a/on-no-memory", host="no-memory", used=None)
    )

    def warnings(scope):
        return [(warning["code"], warning["message"]) for warning in gputop.json(f"job {scope}").json["warnings"]]

    def assert_cause(found, host, code, words):
        assert any(each == code and f"on-{host}" in message and words in message for each, message in found), found

    whole_cluster, one_namespace = warnings("-A"), warnings("-n a")
    for found in (whole_cluster, one_namespace):
        assert_cause(found, "unlabelled", "no-pod-labels", "DCGM_EXPORTER_KUBERNETES=true")
        assert_cause(found, "gke", "no-pod-labels", "DCGM_EXPORTER_KUBERNETES_GPU_ID_TYPE")
        assert_cause(found, "no-duty", "metric-absent", "DCGM_FI_DEV_GPU_UTIL")
        assert_cause(found, "no-memory", "metric-absent", "DCGM_FI_DEV_FB_USED")
    assert_cause(whole_cluster, "bare", "pods-without-samples", "no exporter runs there")
    assert_cause(whole_cluster, "crashing", "pods-without-samples", "is in CrashLoopBackOff")

    steps = {step["step"]: step for step in gputop.json("doctor -A", code=1).items}
    assert "bare: no exporter runs there" in steps["nodes covered"]["detail"]
    assert "on-unlabelled on unlabelled: the GPU series there have no pod labels" in steps["pods covered"]["fix"]
