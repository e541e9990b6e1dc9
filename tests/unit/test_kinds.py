"""Each row of the kinds table: what it requests, its status, ranks and chief."""

import pytest

from kubectl_gputop.demo import objects
from kubectl_gputop.demo.objects import condition, replica_labels, template
from tests.support import ago, custom, pick, pod, pytorch

KUBEFLOW, JOBSET, RAY = "kubeflow.org/v1", "jobset.x-k8s.io/v1alpha2", "ray.io/v1"
TRAINER, WRAPPER = "trainer.kubeflow.org/v1alpha1", "workload.codeflare.dev/v1beta2"


def role(gpus, replicas=None):
    return {"template": template(gpus), **({} if replicas is None else {"replicas": replicas})}


def replicated(name, gpus, parallelism=1, **more):
    return {"name": name, "template": {"spec": {"parallelism": parallelism, "template": template(gpus)}}, **more}


def after(name, status="Complete"):
    return [{"name": name, "status": status}]


def true(name):
    return {"conditions": [condition(name, ago(600))]}


RAY_SPEC = {
    "headGroupSpec": role(1),
    "workerGroupSpecs": [
        {**role(2, 9), "maxReplicas": 3, "numOfHosts": 2},
        {**role(4), "minReplicas": 1},
        {**role(8, 5), "suspend": True},
    ],
}
SPARK_GPU = {"gpu": {"name": "nvidia.com/gpu", "quantity": 2}}
WRAPPED_JOB = {"apiVersion": "batch/v1", "kind": "Job", "spec": {"parallelism": 2, "template": template(4)}}
FOREIGN = {
    "template": {"kind": "X", "spec": {"a": [template(2)]}},
    "podSets": [{"replicas": 3, "path": "template.spec.a[0]"}],
}


@pytest.mark.parametrize(
    ("version", "kind", "spec", "requested"),
    [
        (KUBEFLOW, "PyTorchJob", {"pytorchReplicaSpecs": {"master": role(1), "WORKER": role(2, 3)}}, 7),
        (KUBEFLOW, "TFJob", {"tfReplicaSpecs": {"PS": role(0, 2), "Worker": role(4), "Evaluator": role(1)}}, 5),
        (KUBEFLOW, "XGBoostJob", {"xgbReplicaSpecs": {"Master": role(1), "Worker": role(1, 2)}}, 3),
        (KUBEFLOW, "PaddleJob", {"paddleReplicaSpecs": {"Worker": role(2, 2)}}, 4),
        (KUBEFLOW, "JAXJob", {"jaxReplicaSpecs": {"Worker": role(8, 2)}}, 16),
        (KUBEFLOW, "MXJob", {"mxReplicaSpecs": {"Server": role(0), "Worker": role(8, 2)}}, 16),
        (KUBEFLOW, "MPIJob", {"mpiReplicaSpecs": {"Launcher": role(1), "Worker": role(8)}}, 1),
        ("kubeflow.org/v2beta1", "MPIJob", {"slotsPerWorker": 8, "mpiReplicaSpecs": {"Worker": role(2, 3)}}, 6),
        ("kubeflow.org/v1alpha1", "MPIJob", role(2, 4), 8),
        ("kubeflow.org/v1alpha1", "MPIJob", {"gpus": 16, "template": template(0)}, 16),
        (KUBEFLOW, "Notebook", role(1), 1),
        ("batch/v1", "Job", {"parallelism": 5, "completions": 2, "template": template(2)}, 4),
        ("apps/v1", "StatefulSet", role(2, 3), 6),
        (JOBSET, "JobSet", {"replicatedJobs": [replicated("a", 2, 3, replicas=2), replicated("b", 1)]}, 13),
        (
            JOBSET,
            "JobSet",
            {"replicatedJobs": [replicated("a", 2), replicated("b", 8, dependsOn=after("a")), replicated("c", 1)]},
            9,
        ),
        (
            JOBSET,
            "JobSet",
            {"replicatedJobs": [replicated("a", 2), replicated("b", 8, dependsOn=after("a", "Ready"))]},
            10,
        ),
        ("batch.volcano.sh/v1alpha1", "Job", {"minAvailable": 1, "tasks": [role(4), role(2, 3)]}, 6),
        (RAY, "RayCluster", RAY_SPEC, 17),
        (RAY, "RayJob", {"rayClusterSpec": RAY_SPEC}, 17),
        (
            "leaderworkerset.x-k8s.io/v1",
            "LeaderWorkerSet",
            {"replicas": 2, "leaderWorkerTemplate": {"size": 3, "workerTemplate": template(4)}},
            24,
        ),
        (
            WRAPPER,
            "AppWrapper",
            {"components": [{"template": WRAPPED_JOB}, FOREIGN, {"template": {"kind": "Service"}}]},
            14,
        ),
        (
            "sparkoperator.k8s.io/v1beta2",
            "SparkApplication",
            {"driver": {}, "executor": {"instances": 3, **SPARK_GPU}},
            6,
        ),
        (
            "kai.alibabacloud.com/v1alpha1",
            "TrainingJob",
            {"etReplicaSpecs": {"launcher": role(0), "worker": role(2, 2)}},
            4,
        ),
    ],
)
def test_requested_before_any_pod_exists(over, version, kind, spec, requested):
    (job,) = over([custom(version, kind, "a/job", spec)]).items
    assert pick(job, "status", "requestedGpus", "allocatedGpus") == ("Pending", requested, 0)


@pytest.mark.parametrize(
    ("version", "kind", "spec", "status", "expected"),
    [
        (KUBEFLOW, "PyTorchJob", {}, true("Succeeded"), "Succeeded"),
        (KUBEFLOW, "PyTorchJob", {}, {"conditions": [condition("Failed", 0, "False")]}, "Pending"),
        (KUBEFLOW, "TFJob", {"runPolicy": {"suspend": True}}, None, "Suspended"),
        ("kubeflow.org/v1alpha1", "MPIJob", {}, {"launcherStatus": "Failed"}, "Failed"),
        (JOBSET, "JobSet", {}, true("Completed"), "Succeeded"),
        (TRAINER, "TrainJob", {"suspend": True}, None, "Suspended"),
        ("batch.volcano.sh/v1alpha1", "Job", {}, {"state": {"phase": "Aborted"}}, "Suspended"),
        (RAY, "RayJob", {}, {"jobStatus": "FAILED", "jobDeploymentStatus": "Complete"}, "Failed"),
        (RAY, "RayJob", {}, {"jobStatus": "FAILED", "jobDeploymentStatus": "Retrying"}, "Pending"),
        (RAY, "RayCluster", {}, {"state": "suspended"}, "Suspended"),
        (WRAPPER, "AppWrapper", {}, {"phase": "Succeeded"}, "Succeeded"),
        ("argoproj.io/v1alpha1", "Workflow", {}, {"phase": "Error", **true("Completed")}, "Failed"),
        (
            "sparkoperator.k8s.io/v1beta2",
            "SparkApplication",
            {},
            {"applicationState": {"state": "COMPLETED"}},
            "Succeeded",
        ),
    ],
)
def test_status(over, version, kind, spec, status, expected):
    assert over([custom(version, kind, "a/job", spec, status)], "job job -n a -o json").items[0]["status"] == expected


@pytest.mark.parametrize(
    ("spec", "status", "requested"),
    [
        ({"parallelism": 4, "completions": 10}, {"succeeded": 8}, 2),
        ({"parallelism": 4, "completions": 10}, {"succeeded": 5, "failedIndexes": "1,3-5"}, 1),
        ({"parallelism": 4}, {"succeeded": 1, "active": 3}, 3),
    ],
)
def test_a_batch_job_requests_for_what_remains(over, spec, status, requested):
    assert (
        over([objects.batch_job("a/job", 1, ago(60), spec) | {"status": status}]).items[0]["requestedGpus"] == requested
    )


def places(job):
    return [pick(instance, "name", "role", "rank") for instance in job["instances"]]


def test_pytorch_workers_rank_after_the_master_in_numeric_order(over):
    job = over(pytorch("a/j", 1, [f"n{n}" for n in range(12)]), "job j -n a -o json").items[0]
    assert places(job)[:2] + places(job)[-1:] == [
        ("j-master-0", "master", 0),
        ("j-worker-0", "worker", 1),
        ("j-worker-10", "worker", 11),
    ]
    assert job["chiefNode"] == "n0"


def test_tensorflow_without_a_chief_is_led_by_worker_0(over):
    top = custom(KUBEFLOW, "TFJob", "a/j", {"tfReplicaSpecs": {"PS": role(0), "Worker": role(1, 2)}})
    members = [("ps", 0, 0), ("worker", 1, 1), ("worker", 0, 1)]
    pods = [pod(f"a/j-{r}-{n}", gpus, f"{r}{n}", owner=top, labels=replica_labels(r, n)) for r, n, gpus in members]
    job = over([top, *pods], "job j -n a -o json").items[0]
    assert places(job) == [("j-worker-0", "worker", 0), ("j-worker-1", "worker", 1), ("j-ps-0", "ps", None)]
    assert pick(job, "chiefNode", "status") == ("worker0", "Running")


@pytest.mark.parametrize(("works", "ranks"), [(False, [None, 0]), (True, [0, 1])])
def test_an_mpi_launcher_and_its_job_belong_to_the_mpijob(over, works, ranks):
    spec = {"runLauncherAsWorker": works, "mpiReplicaSpecs": {"Launcher": role(0), "Worker": role(8, 1)}}
    top = custom("kubeflow.org/v2beta1", "MPIJob", "a/j", spec, true("Succeeded"))
    launcher = objects.batch_job("a/j-launcher", 0, ago(60), owner=top)
    label = "training.kubeflow.org/job-role"
    pods = [
        pod("a/j-launcher-x", 0, "cpu", owner=launcher, labels={label: "launcher"}),
        pod("a/j-worker-0", 8, owner=top, labels={label: "worker"}),
    ]
    assert [pick(job, "status", "allocatedGpus", "chiefNode") for job in over([top, launcher, *pods]).items] == [
        ("Succeeded", 8, "cpu")
    ]
    assert [
        instance["rank"]
        for instance in over([top, launcher, *pods], "job j-launcher -n a -o json").items[0]["instances"]
    ] == ranks


def test_a_trainjob_counts_its_jobset_and_ranks_across_its_jobs(over):
    top = custom(TRAINER, "TrainJob", "a/j", {"runtimeRef": {"name": "gone"}})
    job_set = custom(JOBSET, "JobSet", "a/j", {"replicatedJobs": [replicated("node", 4, 2, replicas=2)]}, owner=top)
    manifests = [top, job_set]
    for replica in (1, 0):
        manifests.append(
            batch := objects.batch_job(f"a/j-node-{replica}", 4, ago(60), {"parallelism": 2}, owner=job_set)
        )
        labels = {"jobset.sigs.k8s.io/replicatedjob-name": "node", "jobset.sigs.k8s.io/job-index": str(replica)}
        for index in "01":
            annotations = {"batch.kubernetes.io/job-completion-index": index}
            manifests.append(
                pod(
                    f"a/p{replica}{index}", 4, f"n{replica}{index}", owner=batch, labels=labels, annotations=annotations
                )
            )
    (job,) = over(manifests, "job j -n a -o json").items
    assert pick(job, "kind", "status", "requestedGpus", "allocatedGpus", "chiefNode") == (
        "TrainJob",
        "Running",
        16,
        16,
        "n00",
    )
    assert places(job) == [("p00", "node", 0), ("p01", "node", 1), ("p10", "node", 2), ("p11", "node", 3)]
    assert over(manifests[:-1]).items[0]["status"] == "Partial"


@pytest.mark.parametrize(
    ("trainer", "mpi", "requested"),
    [
        ({}, None, 6),
        ({"numNodes": 4}, None, 8),
        ({"resourcesPerNode": {"limits": {"cpu": "1"}}}, None, 6),
        ({"resourcesPerNode": {"requests": {"nvidia.com/gpu": 8}}}, {"runLauncherAsNode": True}, 24),
    ],
)
def test_a_trainjob_without_a_jobset_reads_its_runtime(over, trainer, mpi, requested):
    jobs = [replicated("launcher", 0), replicated("node", 2)] if mpi else [replicated("node", 2)]
    for entry in jobs:
        entry["template"]["spec"]["template"]["spec"]["containers"][0]["name"] = "node"
    jobs[0]["template"]["metadata"] = {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}}
    spec = {"mlPolicy": {"numNodes": 3, "mpi": mpi}, "template": {"spec": {"replicatedJobs": jobs}}}
    runtime = custom(TRAINER, "ClusterTrainingRuntime", "torch", spec)
    job = custom(TRAINER, "TrainJob", "a/j", {"runtimeRef": {"name": "torch"}, "trainer": trainer})
    assert over([runtime, job]).items[0]["requestedGpus"] == requested


def test_a_trainjob_whose_runtime_is_missing_requests_an_unknown_number(over):
    result = over([custom(TRAINER, "TrainJob", "a/j", {"runtimeRef": {"name": "gone"}})])
    assert (result.items[0]["requestedGpus"], result.warnings) == (None, ["gpus-unknown"])


def test_a_leader_worker_set_is_followed_through_its_leader_pod(over):
    spec = {"leaderWorkerTemplate": {"size": 2, "workerTemplate": template(8)}}
    top = custom("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "a/j", spec)
    label = "leaderworkerset.sigs.k8s.io/worker-index"
    leaders = objects.app("StatefulSet", "a/j", 8, 1, ago(60), owner=top)
    leader = pod("a/j-0", 8, "n2", owner=leaders, labels={label: "0"})
    workers = objects.app("StatefulSet", "a/j-0", 8, 1, ago(60), owner=leader)
    manifests = [top, leaders, leader, workers, pod("a/j-0-1", 8, owner=workers, labels={label: "1"})]
    (job,) = over(manifests, "job lws/j -n a -o json").items
    assert pick(job, "status", "requestedGpus", "allocatedGpus", "chiefNode") == ("Running", 16, 16, "n2")
    assert places(job) == [("j-0", "leader", 0), ("j-0-1", "worker", 1)]


def test_each_run_of_a_cronjob_is_a_job(over):
    cron = custom("batch/v1", "CronJob", "a/nightly")
    runs = [objects.batch_job(f"a/nightly-{n}", 1, ago(60), owner=cron) for n in (1, 2)]
    assert list(over([cron, *runs]).named) == ["nightly-1", "nightly-2"]


def test_an_argo_workflow_requests_what_its_live_pods_do(over):
    top = custom("argoproj.io/v1alpha1", "Workflow", "a/j", status={"phase": "Running"})
    manifests = [top, objects.finish(pod("a/step-1", 8, owner=top), ago(60)), pod("a/step-2", 2, owner=top)]
    assert pick(over(manifests).items[0], "status", "requestedGpus", "allocatedGpus") == ("Running", 2, 2)


def test_a_queued_job_shows_its_queue_and_why_it_waits(over):
    job = objects.batch_job("a/j", 8, ago(60), {"suspend": True}, labels={"kueue.x-k8s.io/queue-name": "research"})
    status = {"conditions": [condition("QuotaReserved", ago(60), "False", message="insufficient quota")]}
    manifests = [
        job,
        custom("kueue.x-k8s.io/v1beta1", "Workload", "a/job-j", {"queueName": "research"}, status, owner=job),
    ]
    assert [pick(item, "status", "queue", "reason") for item in over(manifests).items] == [
        ("Suspended", "research", "insufficient quota")
    ]
    assert "research: insufficient quota" in over(manifests, "-A").out


def test_chains_that_loop_or_dangle_still_give_a_row(over):
    first = custom("example.org/v1", "Loop", "a/one")
    second = custom("example.org/v1", "Loop", "a/two", owner=first)
    first = custom("example.org/v1", "Loop", "a/one", owner=second)
    gone = pytorch("a/gone", 1, ["n1", "n1", "n1"])[1:]
    top, _, *pods = objects.deployment("a/web", 4, ["n1"], ago(60))
    result = over([first, second, pod("a/p", 2, owner=second), *gone, top, *pods])
    assert [pick(job, "name", "kind", "allocatedGpus") for job in result.items] == [
        ("web", "Deployment", 4),
        ("gone", "PyTorchJob", 3),
        ("one", "Loop", 2),
    ]


def test_a_malformed_spec_costs_a_warning_and_its_pods_still_count(over):
    top, *pods = pytorch("a/odd", 2, ["n1", "n1"])
    top["spec"]["pytorchReplicaSpecs"]["Worker"]["replicas"] = "many"
    result = over([top, *pods, pod("a/bad", 1) | {"status": {"phase": 7}}])
    assert [pick(job, "name", "requestedGpus") for job in result.items] == [("odd", 4)]
    assert result.warnings == ["malformed", "malformed"]


def test_a_name_that_fits_two_jobs_lists_both(over):
    manifests = [*pytorch("a/j", 1, ["n1"]), objects.batch_job("a/j", 1, ago(60))]
    assert "job.batch/j, pytorchjob.kubeflow.org/j" in over(manifests, "job j -n a", code=2).err
    for spelling in ("pytorchjob", "PyTorchJobs", "pytorchjob.kubeflow.org", "pytorchjobs.v1.kubeflow.org"):
        assert over(manifests, f"job {spelling}/j -n a -o name").out == "pytorchjob.kubeflow.org/j\n"
    assert over(manifests, "-A -T jobs -o name").out == "job.batch/j\n"
    assert 'no kind "pytorch"' in over(manifests, "-A -T pytorch", code=2).err
