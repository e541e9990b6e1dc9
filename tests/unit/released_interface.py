"""What scripts rely on: the commands, flags, exit codes, keys, columns and ids that have been released.

The expected values were read from the builds of the releases 9c9275d and 3dbfb1e. A release may add to them, so
test_released_interface.py checks that each is still there.
Add what a new release publishes, and never remove or change an entry.
"""

# `FLAG=VALUE` is a flag that takes a value, with a value that it accepts. A bare flag is a switch.
COMMON_FLAGS = "-o=json --output=json --no-headers -v=0 --v=0 --request-timeout=30s --demo -h --help"
SCOPE_FLAGS = "-n=nlp --namespace=nlp -A --all-namespaces"
SELECTOR_FLAGS = "-l=team=nlp --selector=team=nlp"
REFRESH_FLAGS = "-r --refresh -w --watch --interval=2s"
IDLE_FLAGS = "--for=30m --below=5"
LABEL_FLAGS = "-L=team --label-columns=team"
CLUSTER_FLAGS = """
    --source=none --prometheus-url=URL --prometheus-service=NS/NAME --prometheus-token-file=FILE
    --prometheus-token-command=COMMAND --prometheus-header=NAME:VALUE --prometheus-ca=FILE --prometheus-selector=a=b
    --gpu-resource=NAME --kubeconfig=FILE --context=NAME --cluster=NAME --user=NAME -s=URL --server=URL --token=TOKEN
    --as=USER --as-group=GROUP --as-uid=UID --certificate-authority=FILE --client-certificate=FILE --client-key=FILE
    --tls-server-name=NAME --insecure-skip-tls-verify --disable-compression --username=NAME --password=TEXT
    --cache-dir=FOLDER --prometheus-sigv4=REGION --owner-key=KEY
"""
FLAGS = {
    "job": f"""{SCOPE_FLAGS} {SELECTOR_FLAGS} {REFRESH_FLAGS} {CLUSTER_FLAGS} {LABEL_FLAGS}
        -T=job --type=job --all --sort-by=name -i=POD --instance=POD --since=1h --owner=NAME --by=owner""",
    "node": f"{SCOPE_FLAGS} {SELECTOR_FLAGS} {REFRESH_FLAGS} {CLUSTER_FLAGS} {LABEL_FLAGS}",
    "device": f"{SCOPE_FLAGS} {REFRESH_FLAGS} {CLUSTER_FLAGS} --node=NAME --log=FILE",
    "host": f"{REFRESH_FLAGS} --input=FILE --condor --processes --ssh-config=FILE --log=FILE",
    "idle": f"{SCOPE_FLAGS} {SELECTOR_FLAGS} {REFRESH_FLAGS} {CLUSTER_FLAGS} {IDLE_FLAGS} {LABEL_FLAGS} --owner=NAME",
    "check": f"""{SCOPE_FLAGS} {CLUSTER_FLAGS} {IDLE_FLAGS} --fail-on=warning --only=gpu-xid --skip=gpu-hot
        --min-gpus=8 --node-selector=a=b --allow-empty --min-duty=50 --wait=1m {SELECTOR_FLAGS}
        --min-schedulable-gpus=8 --hold=5m""",
    "doctor": f"{SCOPE_FLAGS} {CLUSTER_FLAGS}",
    "why": f"{SCOPE_FLAGS} {CLUSTER_FLAGS}",
    "fit": f"""{SCOPE_FLAGS} {CLUSTER_FLAGS}
        -f=- --filename=- --gpus=8 --pods=2 --cpu=4 --memory=8Gi --model=H100 --node-selector=a=b""",
    "usage": f"""{SCOPE_FLAGS} {CLUSTER_FLAGS}
        --since=7d --from=2026-12-01 --to=2026-12-02 --by=job --owner=NAME --price=2 --price=H100=2 --below=5""",
}
SHORT_FORMS = {
    "-n": "--namespace",
    "-A": "--all-namespaces",
    "-l": "--selector",
    "-T": "--type",
    "-i": "--instance",
    "-o": "--output",
    "-v": "--v",
    "-r": "--refresh",
    "-w": "--watch",
    "-s": "--server",
    "-L": "--label-columns",
    "-f": "--filename",
}
FORMATS = {
    "job -A": "wide json yaml csv name",
    "node": "wide json yaml csv name",
    "device": "wide json yaml csv name pci-map",
    "host": "wide json yaml csv name pci-map",
    "idle -A": "wide json yaml csv name",
    "check -A": "wide json yaml csv name junit github markdown prometheus",
    "doctor": "wide json yaml csv",
    "why vit -n vision": "wide json yaml csv name",
    "fit": "wide json yaml csv name",
    "usage -A --since 1h": "wide json yaml csv name markdown html",
}
CHOICES = {
    **{f"{command} -o": formats for command, formats in FORMATS.items()},
    "job -A --sort-by": "gpus duty memory age name",
    "job -A --source": "auto prometheus exporter exec none",
    "job -A --by": "owner namespace model label=team",
    "check -A --fail-on": "error warning",
    "usage -A --since 1h --by": "job namespace owner model label=team",
}
EXIT_CODES = [
    ("job -A --demo", 0),
    ("job -A --demo --source none", 0),
    ("node --demo --source none", 0),
    ("device --demo --source none", 0),
    ("idle -A --demo", 0),
    ("doctor -A --demo", 0),
    ("check whisper -n speech --demo", 0),
    ("check whisper -n speech --demo --min-duty 50", 0),
    ("check scratch -n alice --demo", 0),
    ("check -n empty --demo --allow-empty", 0),
    ("check whisper -n speech --demo --min-duty 50 --hold 5m", 0),
    ("why gpt-neox -n nlp --demo", 0),
    ("fit --demo", 0),
    ("fit --demo --gpus 1", 0),
    ("usage -A --demo", 0),
    ("check scratch -n alice --demo --fail-on warning", 1),
    ("check scratch -n alice --demo --min-duty 50", 1),
    ("check -A --demo", 1),
    ("check -A --demo --only gpu-missing --min-gpus 100000", 1),
    ("job absent -n nlp --demo", 1),
    ("node absent --demo", 1),
    ("doctor", 1),
    ("check -A --demo --only gpu-missing --min-schedulable-gpus 100000", 1),
    ("why absent -n nlp --demo", 1),
    ("fit --demo --gpus 9", 1),
    ("no-such-command", 2),
    ("job --demo -o xml", 2),
    ("check -A --demo --only no-such-rule", 2),
    ("check -A --demo --min-duty 50", 2),
    ("host --input no-such-file", 2),
    ("check whisper -n speech --demo --hold 5m", 2),
    ("why --demo", 2),
    ("fit --demo --pods 2", 2),
    ("usage --demo --by no-such-field", 2),
    ("check -n empty --demo", 3),
    ("check whisper -n speech --demo --source none --only job-idle", 3),
    ("idle -A --demo --source none", 3),
    ("usage -A --demo --source none", 3),
    # The tests have no kubeconfig.
    *((command, 3) for command in ("job", "node", "device", "idle", "check", "why x", "fit", "usage")),
]

FINDING_IDS = """
    gpu-xid gpu-memory-error gpu-missing node-not-ready job-low-duty job-crash-loop job-finished-holding job-partial
    job-pending job-hung job-idle job-partly-idle job-straggler gpu-hot gpu-unclaimed metrics-missing
    job-failed job-not-starting gpu-throttled job-underused
"""
CAUSES = """
    queued suspended quota gated no-matching-node too-large stranded fragmented full starting
    preempted evicted deadline hardware host-oom gpu-oom shm error collective-timeout none unknown
"""
WARNING_CODES = """
    cluster-stale discovery-failed exec-failed exporters-failed forbidden gone gpus-unknown history-failed host-failed
    host-stale input list-failed logs-partial malformed metric-absent metrics-partial metrics-stale no-cluster
    no-gpu-series no-history no-metrics no-pod-labels no-price pods-without-samples prometheus-failed several-clusters
    stale unknown-resource
"""

ENVELOPE = "apiVersion kind generatedAt context complete stale warnings metrics items"
AMOUNTS = "requestedGpus allocatedGpus requestedShares allocatedShares"
JOB = """
    namespace name kind apiGroup uid labels queue status reason createdAt chiefNode requestedGpus allocatedGpus
    reportingGpus requestedShares allocatedShares dutyCyclePercent memoryUsedBytes memoryTotalBytes findings
"""
JOB_EXTRAS = "owner recentDutyCyclePercent powerWatts"
GROUP_TOTALS = "jobs allocatedGpus requestedGpus idleGpus allocatedShares"
IDLENESS = "idleGpus idleShares idleSeconds idleGpuHours idleAtLeast idleMemoryUsedBytes"
INSTANCE = f"role rank status reason restarts node {AMOUNTS}"
HISTORY = "meanDutyCyclePercent meanTensorActivePercent peakMemoryUsedBytes gpuHours heldSeconds coveragePercent"
ENERGY = "meanPowerWatts energyKwh"
CARD = "index uuid pciBusId model migInstance migProfile shared"
SAMPLE = "sampledAt error dutyCyclePercent memoryUsedBytes memoryTotalBytes powerWatts temperatureCelsius fanPercent"
DEVICE = f"node {CARD} free {SAMPLE} holders"
HOLDER = "namespace pod job user"
NODE = """
    name status schedulable taints model modes totalGpus allocatedGpus freeGpus unhealthyGpus totalShares
    allocatedShares dutyCyclePercent physicalGpus restricted findings
"""
MODEL = """
    model nodes freeNodes totalGpus allocatedGpus freeGpus schedulableGpus unhealthyGpus totalShares allocatedShares
    physicalGpus restrictedGpus
"""
FINDING = "id severity message since evidence jobs pod node uuid exemptedBy"
FINDING_JOB = "namespace name kind"
STEP = "step ok detail fix"
EXPLANATION = "namespace name kind status cause summary pod node rank victims nextSteps evidence blockers"
BLOCKER = "namespace name kind owner node gpus idleSeconds"
FIT = "fits cause summary podsPlaced unchecked blockers quotas"
FIT_NODE = "node model freeGpus pods obstacle"
USAGE = """
    name namespace kind deleted inferred gpuHours sampledGpuHours busyGpuHours idleGpuHours shareHours
    meanDutyCyclePercent energyKwh cost owner topWaster topWasterIdleGpuHours
"""

# For each command line: the document's kind, and the keys of the objects at each path.
DOCUMENTS = {
    "job -A": (
        "JobList",
        {
            "totals": AMOUNTS,
            "items": f"{JOB} {JOB_EXTRAS}",
            "items.findings": FINDING,
            "items.findings.jobs": FINDING_JOB,
        },
    ),
    "job vit -n vision": (
        "JobList",
        {
            "totals": AMOUNTS,
            "items": f"{JOB} {JOB_EXTRAS}",
            "items.instances": f"name {INSTANCE}",
            "items.instances.devices": DEVICE,
            "items.instances.devices.holders": HOLDER,
        },
    ),
    "job vit -n vision --since 1h": (
        "JobList",
        {"items.history": f"{HISTORY} {ENERGY}", "items.instances.history": f"{HISTORY} {ENERGY}"},
    ),
    "job vit llama -A --since 1h": (
        "JobList",
        {"items": f"{JOB} {JOB_EXTRAS}", "items.history": f"{HISTORY} {ENERGY}"},
    ),
    "job -A --by owner": ("GroupList", {"totals": GROUP_TOTALS, "items": f"name {GROUP_TOTALS}"}),
    "idle -A": (
        "JobList",
        {"": "unknown", "totals": AMOUNTS, "items": f"{JOB} {IDLENESS} {JOB_EXTRAS}", "hung": f"{JOB} {JOB_EXTRAS}"},
    ),
    "node": ("NodeList", {"items": NODE, "items.findings": FINDING, "models": MODEL}),
    "node gpu-01": ("NodeList", {"items": NODE, "items.devices": DEVICE, "items.devices.holders": HOLDER}),
    "device": ("DeviceList", {"items": DEVICE, "items.holders": HOLDER}),
    "host": ("DeviceList", {"items": DEVICE}),
    "check -A": (
        "FindingList",
        {
            "": "verdict doubts",
            "checks": "id status reason judged notJudged",
            "items": FINDING,
            "items.jobs": FINDING_JOB,
        },
    ),
    "doctor -A": ("DoctorReport", {"items": STEP}),
    "why gpt-neox -n nlp": ("Explanation", {"items": EXPLANATION, "items.evidence": "source pod time text"}),
    "why sweep-4 -n vision": ("Explanation", {"items": EXPLANATION, "items.blockers": BLOCKER}),
    "fit": ("FitReport", {"": FIT, "items": FIT_NODE}),
    "fit --gpus 8": ("FitReport", {"": FIT, "items": FIT_NODE, "blockers": BLOCKER}),
    "fit --gpus 1 -n speech": ("FitReport", {"quotas": "kind name resource used limit"}),
    "usage -A --since 1h": ("UsageList", {"": "from to coveredFrom basis missing", "totals": USAGE, "items": USAGE}),
}
MISSING_INTERVAL = "from to"
"""The keys of `usage`'s `missing[]`, which is empty in the demo."""
# For each finding of the demo: the keys of the objects at each path in its `evidence`.
EVIDENCE = {
    "gpu-xid": {"": "index xid"},
    "job-hung": {"": "stuckGpus powerWatts earlierPowerWatts", "outliers": "pod node index uuid dutyCyclePercent"},
    "job-idle": {"": "idleGpus idleSeconds atLeast belowPercent", "devices": "pod node index uuid"},
    "job-straggler": {"": "medianDutyCyclePercent", "devices": "pod node index uuid meanDutyCyclePercent"},
}
CSV_COLUMNS = {
    "job -A": f"{JOB} {JOB_EXTRAS}",
    "job -A --by owner": f"name {GROUP_TOTALS}",
    "job vit llama -A --since 1h": f"{JOB} {HISTORY} {ENERGY} {JOB_EXTRAS}",
    "job vit -n vision": f"namespace job instance {INSTANCE} {CARD} {SAMPLE}",
    "job vit -n vision -i vit-worker-0": f"namespace job instance {INSTANCE} {CARD} {SAMPLE}",
    "job vit -n vision --since 1h": f"namespace job instance {INSTANCE} {HISTORY} {CARD} {SAMPLE} {ENERGY}",
    "idle -A": f"{JOB} {IDLENESS} {JOB_EXTRAS}",
    "node": NODE,
    "node gpu-01": NODE,
    "device": DEVICE,
    "host": DEVICE,
    "check -A": FINDING,
    "doctor -A": STEP,
    "why gpt-neox -n nlp": EXPLANATION,
    "fit": FIT_NODE,
    "usage -A --since 1h": USAGE,
}

FORMAT_1_LOG = (
    "time,node,index,migInstance,uuid,fanPercent,temperatureCelsius,powerWatts,memoryUsedBytes,memoryTotalBytes,"
    "dutyCyclePercent,holder\n"
    '2026-12-25T10:00:00Z,gpu-01,0,,GPU-1,,61,412.5,1048576,2097152,87,"a/b,c"\n'
)
