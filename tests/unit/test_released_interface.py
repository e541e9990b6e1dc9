"""What scripts rely on: the commands, flags, exit codes, keys, columns and ids that have been released.

The expected values were read from the released build. A release may add to them, so the tests check that each is
still there. Add what a new release publishes, and never remove or change an entry.
"""

import csv
import io
import json
import re
import subprocess
from xml.etree import ElementTree

import pytest
import yaml

from tests.running import BIN, Gputop

# `FLAG=VALUE` is a flag that takes a value, with a value that it accepts. A bare flag is a switch.
COMMON_FLAGS = "-o=json --output=json --no-headers -v=0 --v=0 --request-timeout=30s --demo -h --help"
SCOPE_FLAGS = "-n=nlp --namespace=nlp -A --all-namespaces"
SELECTOR_FLAGS = "-l=team=nlp --selector=team=nlp"
REFRESH_FLAGS = "-r --refresh -w --watch --interval=2s"
IDLE_FLAGS = "--for=30m --below=5"
CLUSTER_FLAGS = """
    --source=none --prometheus-url=URL --prometheus-service=NS/NAME --prometheus-token-file=FILE
    --prometheus-token-command=COMMAND --prometheus-header=NAME:VALUE --prometheus-ca=FILE --prometheus-selector=a=b
    --gpu-resource=NAME --kubeconfig=FILE --context=NAME --cluster=NAME --user=NAME -s=URL --server=URL --token=TOKEN
    --as=USER --as-group=GROUP --as-uid=UID --certificate-authority=FILE --client-certificate=FILE --client-key=FILE
    --tls-server-name=NAME --insecure-skip-tls-verify --disable-compression --username=NAME --password=TEXT
    --cache-dir=FOLDER
"""
FLAGS = {
    "job": f"""{SCOPE_FLAGS} {SELECTOR_FLAGS} {REFRESH_FLAGS} {CLUSTER_FLAGS}
        -T=job --type=job --all --sort-by=name -i=POD --instance=POD --since=1h""",
    "node": f"{SCOPE_FLAGS} {SELECTOR_FLAGS} {REFRESH_FLAGS} {CLUSTER_FLAGS}",
    "device": f"{SCOPE_FLAGS} {REFRESH_FLAGS} {CLUSTER_FLAGS} --node=NAME --log=FILE",
    "host": f"{REFRESH_FLAGS} --input=FILE --condor --processes --ssh-config=FILE --log=FILE",
    "idle": f"{SCOPE_FLAGS} {SELECTOR_FLAGS} {REFRESH_FLAGS} {CLUSTER_FLAGS} {IDLE_FLAGS}",
    "check": f"""{SCOPE_FLAGS} {CLUSTER_FLAGS} {IDLE_FLAGS} --fail-on=warning --only=gpu-xid --skip=gpu-hot
        --min-gpus=8 --node-selector=a=b --allow-empty --min-duty=50 --wait=1m""",
    "doctor": f"{SCOPE_FLAGS} {CLUSTER_FLAGS}",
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
}
FORMATS = {
    "job -A": "wide json yaml csv name",
    "node": "wide json yaml csv name",
    "device": "wide json yaml csv name pci-map",
    "host": "wide json yaml csv name pci-map",
    "idle -A": "wide json yaml csv name",
    "check -A": "wide json yaml csv name junit",
    "doctor": "wide json yaml csv",
}
FINDING_IDS = """
    gpu-xid gpu-memory-error gpu-missing node-not-ready job-low-duty job-crash-loop job-finished-holding job-partial
    job-pending job-hung job-idle job-partly-idle job-straggler gpu-hot gpu-unclaimed metrics-missing
"""

ENVELOPE = "apiVersion kind generatedAt complete stale warnings metrics items"
AMOUNTS = "requestedGpus allocatedGpus requestedShares allocatedShares"
JOB = """
    namespace name kind apiGroup uid labels queue status reason createdAt chiefNode requestedGpus allocatedGpus
    reportingGpus requestedShares allocatedShares dutyCyclePercent memoryUsedBytes memoryTotalBytes findings
"""
IDLENESS = "idleGpus idleShares idleSeconds idleGpuHours idleAtLeast idleMemoryUsedBytes"
INSTANCE = f"role rank status reason restarts node {AMOUNTS}"
HISTORY = "meanDutyCyclePercent meanTensorActivePercent peakMemoryUsedBytes gpuHours heldSeconds coveragePercent"
CARD = "index uuid pciBusId model migInstance migProfile shared"
SAMPLE = "sampledAt error dutyCyclePercent memoryUsedBytes memoryTotalBytes powerWatts temperatureCelsius fanPercent"
DEVICE = f"node {CARD} free {SAMPLE} holders"
HOLDER = "namespace pod job user"
NODE = """
    name status schedulable taints model modes totalGpus allocatedGpus freeGpus unhealthyGpus totalShares
    allocatedShares dutyCyclePercent
"""
MODEL = """
    model nodes freeNodes totalGpus allocatedGpus freeGpus schedulableGpus unhealthyGpus totalShares allocatedShares
"""
FINDING = "id severity message since evidence jobs pod node uuid exemptedBy"
STEP = "step ok detail fix"

# For each command line: the document's kind, and the keys of the objects at each path.
DOCUMENTS = {
    "job -A": (
        "JobList",
        {"totals": AMOUNTS, "items": JOB, "items.findings": FINDING, "items.findings.jobs": "namespace name kind"},
    ),
    "job vit -n vision": (
        "JobList",
        {
            "totals": AMOUNTS,
            "items": JOB,
            "items.instances": f"name {INSTANCE}",
            "items.instances.devices": DEVICE,
            "items.instances.devices.holders": HOLDER,
        },
    ),
    "job vit -n vision --since 1h": ("JobList", {"items.history": HISTORY, "items.instances.history": HISTORY}),
    "idle -A": ("JobList", {"": "unknown", "totals": AMOUNTS, "items": f"{JOB} {IDLENESS}"}),
    "node": ("NodeList", {"items": NODE, "models": MODEL}),
    "node gpu-01": ("NodeList", {"items": NODE, "items.devices": DEVICE, "items.devices.holders": HOLDER}),
    "device": ("DeviceList", {"items": DEVICE, "items.holders": HOLDER}),
    "host": ("DeviceList", {"items": DEVICE}),
    "check -A": (
        "FindingList",
        {"": "verdict doubts", "checks": "id status reason", "items": FINDING, "items.jobs": "namespace name kind"},
    ),
    "doctor -A": ("DoctorReport", {"items": STEP}),
}
CSV_COLUMNS = {
    "job -A": JOB,
    "job vit -n vision": f"namespace job instance {INSTANCE} {CARD} {SAMPLE}",
    "job vit -n vision -i vit-worker-0": f"namespace job instance {INSTANCE} {CARD} {SAMPLE}",
    "job vit -n vision --since 1h": f"namespace job instance {INSTANCE} {HISTORY} {CARD} {SAMPLE}",
    "idle -A": f"{JOB} {IDLENESS}",
    "node": NODE,
    "node gpu-01": NODE,
    "device": DEVICE,
    "host": DEVICE,
    "check -A": FINDING,
    "doctor -A": STEP,
}

FORMAT_1_LOG = (
    "time,node,index,migInstance,uuid,fanPercent,temperatureCelsius,powerWatts,memoryUsedBytes,memoryTotalBytes,"
    "dutyCyclePercent,holder\n"
    '2026-12-25T10:00:00Z,gpu-01,0,,GPU-1,,61,412.5,1048576,2097152,87,"a/b,c"\n'
)


def objects_at(document, path):
    """Return every object at a dotted path, going through each list on the way."""
    objects = [document]
    for key in filter(None, path.split(".")):
        values = [parent[key] for parent in objects]
        objects = [child for value in values for child in (value if isinstance(value, list) else [value])]
    return objects


def assert_keys(document, keys_by_path):
    for path, keys in keys_by_path.items():
        objects = objects_at(document, path)
        assert objects, f"nothing at {path}"
        assert {key for key in keys.split() for found in objects if key not in found} == set(), path


@pytest.mark.parametrize("command", FLAGS)
def test_each_flag_is_accepted_and_takes_a_value_only_if_it_did(cli, command):
    for flag in f"{FLAGS[command]} {COMMON_FLAGS}".split():
        # A switch that had come to need a value would swallow --help, and no help would be printed.
        assert cli(f"{command} {flag} --help").out.startswith(f"Usage: kubectl gputop {command}"), flag
    cli(f"{command} --no-such-flag --help", code=2)


def test_each_short_form_stands_for_the_same_flag(cli):
    help_text = cli("job -h").out + cli("options").out
    spellings = [set(line.split(", ")) for line in re.findall(r"^  (-[\w-]+(?:, -[\w-]+)*)", help_text, re.M)]
    assert [pair for pair in SHORT_FORMS.items() if not any(set(pair) <= flag for flag in spellings)] == []


@pytest.mark.parametrize(
    ("line", "values"),
    [
        *((f"{command} -o", formats) for command, formats in FORMATS.items()),
        ("job -A --sort-by", "gpus duty memory age name"),
        ("job -A --source", "auto prometheus exporter exec none"),
        ("check -A --fail-on", "error warning"),
    ],
)
def test_each_choice_gives_an_answer(cli, line, values):
    for value in values.split():
        assert cli(f"--demo {line} {value}", code=1 if line.startswith("check") else 0).out, value


@pytest.mark.parametrize("command", ["job", "node", "device", "host"])
def test_a_plural_is_the_same_command(cli, command):
    assert cli(f"{command}s --help").out.splitlines()[1:] == cli(f"{command} --help").out.splitlines()[1:]


def test_the_default_command_is_job(cli):
    assert "llama" in cli("-A --demo -o json").named


@pytest.mark.parametrize("line", ["version", "--version", *(f"{command} --version" for command in FLAGS)])
def test_the_version_is_printed(cli, line):
    assert re.fullmatch(r"kubectl gputop \d\S+\n", cli(line).out)


def test_a_variable_sets_the_source_and_the_flag_overrides_it(cli, monkeypatch):
    """The other variables need a Prometheus, so tests/e2e/test_released_variables.py has them."""
    monkeypatch.setenv("GPUTOP_SOURCE", "none")
    assert cli("job vit -n vision --demo -o json").items[0]["dutyCyclePercent"] is None
    assert cli("job vit -n vision --demo -o json --source auto").items[0]["dutyCyclePercent"] > 0


@pytest.mark.parametrize(
    ("line", "code"),
    [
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
        ("check scratch -n alice --demo --fail-on warning", 1),
        ("check scratch -n alice --demo --min-duty 50", 1),
        ("check -A --demo", 1),
        ("check -A --demo --only gpu-missing --min-gpus 100000", 1),
        ("job absent -n nlp --demo", 1),
        ("node absent --demo", 1),
        ("doctor", 1),
        ("no-such-command", 2),
        ("job --demo -o xml", 2),
        ("check -A --demo --only no-such-rule", 2),
        ("check -A --demo --min-duty 50", 2),
        ("host --input no-such-file", 2),
        ("check -n empty --demo", 3),
        ("check whisper -n speech --demo --source none --only job-idle", 3),
        ("idle -A --demo --source none", 3),
        # The tests have no kubeconfig.
        *((command, 3) for command in ("job", "node", "device", "idle", "check")),
    ],
)
def test_exit_codes(cli, line, code):
    assert cli(line, code=None).code == code


@pytest.mark.parametrize(("output", "parse"), [("json", json.loads), ("yaml", yaml.safe_load)])
@pytest.mark.parametrize("line", DOCUMENTS)
def test_documents_keep_their_keys(cli, line, output, parse):
    kind, keys_by_path = DOCUMENTS[line]
    document = parse(cli(f"{line} --demo -o {output}", code=None).out)
    assert (document["apiVersion"], document["kind"]) == ("gputop/v1", kind)
    assert_keys(document, {"": ENVELOPE, "metrics": "source sampleAgeSeconds"})
    assert_keys(document, keys_by_path)


def test_warnings_and_processes_keep_their_keys(cli, tmp_path):
    saved = tmp_path / "saved.xml"
    saved.write_text(
        '<?xml version="1.0" ?>\n<nvidia_smi_log><gpu id="00000000:3B:00.0"><uuid>GPU-1</uuid><processes>'
        "<process_info><pid>7</pid><process_name>python</process_name><used_memory>9 MiB</used_memory></process_info>"
        '</processes></gpu></nvidia_smi_log>\n<?xml version="1.0" ?>\n<nvidia_smi_log><gpu id="0000'
    )
    document = cli("host --processes -o json --input", saved).json
    process = "pid user command memoryUsedBytes rank worldSize jobId"
    assert_keys(document, {"items.processes": process, "warnings": "code message"})
    assert cli("host box -o pci-map --input", saved).json == {"box": {"GPU-1": "0000:3B:00.0"}}


def test_a_condor_device_keeps_its_id(cli, tmp_path):
    saved = tmp_path / "pool.txt"
    saved.write_text('Machine = "box"\nName = "slot1@box"\nDetectedGPUs = "GPU-1a2b3c4d"\n')
    assert [device["condorId"] for device in cli("host --condor -o json --input", saved).items] == ["GPU-1a2b3c4d"]


def test_a_live_view_prints_a_document_a_line():
    """`departed` appears only once a job has left, so tests/e2e/test_live.py has its keys."""
    with Gputop().live("job -A --demo") as frames:
        assert_keys(frames.until(lambda frame: True).json, {"": f"{ENVELOPE} totals"})


@pytest.mark.parametrize("line", CSV_COLUMNS)
def test_released_csv_columns_come_first_and_in_order(cli, line):
    header, *rows = csv.reader(io.StringIO(cli(f"{line} --demo -o csv", code=None).out))
    released = CSV_COLUMNS[line].split()
    assert header[: len(released)] == released
    assert {len(row) for row in rows} == {len(header)}


def test_each_finding_id_is_a_check_and_can_be_named_in_flags(cli):
    ids = FINDING_IDS.split()
    assert set(ids) <= {check["id"] for check in cli("check -A --demo -o json", code=1).json["checks"]}
    report = ElementTree.fromstring(cli("check -A --demo -o junit", code=1).out)
    assert {*ids, "could-see"} <= {case.get("name") for case in report.iter("testcase")}
    assert cli("check -A --demo -o json --only", ",".join(ids), code=1).items
    findings = cli("check -A --demo -o json --skip", ",".join(ids), code=None).items
    assert not set(ids) & {finding["id"] for finding in findings}


def test_both_programs_are_installed():
    assert "pytorchjob.kubeflow.org/llama" in Gputop()("job -n nlp --demo -o name").out.split()
    completions = subprocess.check_output([BIN / "kubectl_complete-gputop", ""], env=Gputop().env, text=True).split()
    assert set(FLAGS) <= set(completions) and completions[-1] == ":4"


@pytest.mark.parametrize("line", ["device --node gpu-13", "host"])
def test_a_format_1_log_is_continued_in_its_own_columns(cli, tmp_path, line):
    log = tmp_path / "log.csv"
    log.write_text(FORMAT_1_LOG)
    devices = cli(f"{line} --demo -o json --log", log).items
    assert log.read_text().startswith(FORMAT_1_LOG)
    header, _, *rows = csv.reader(io.StringIO(log.read_text()))
    assert devices
    for row, device in zip(rows, devices, strict=True):
        record = dict(zip(header, row, strict=True))
        holder = record.pop("holder")
        assert record.pop("time") == device["sampledAt"]
        assert record == {key: "" if device[key] is None else str(device[key]) for key in record}
        assert holder == ("" if line == "host" else "bio/folding-q7x2m")


def test_the_demo_keeps_its_jobs(cli):
    jobs = cli("job -A --all --demo -o json").items
    keys = ("namespace", "name", "kind", "status", "requestedGpus", "allocatedGpus")
    assert {tuple(job[key] for key in keys) for job in jobs} >= {
        ("nlp", "llama", "PyTorchJob", "Running", 64, 64),
        ("speech", "whisper", "PyTorchJob", "Running", 16, 16),
        ("vision", "sweep-4", "PyTorchJob", "Partial", 16, 8),
        ("vision", "vit", "PyTorchJob", "Running", 16, 16),
        ("bio", "folding", "Job", "Running", 8, 8),
        ("vision", "ablation", "Job", "Suspended", 8, 0),
        ("serving", "embedder", "Deployment", "Running", 6, 6),
        ("alice", "scratch", "Notebook", "Running", 4, 4),
        ("nlp", "tokenizer-bench", "Pod", "Running", 2, 2),
    }
    # A new one starts every minute.
    assert any(re.fullmatch(r"eval-\d+", job["name"]) for job in jobs)


def test_the_demo_keeps_its_nodes(cli):
    released = {(f"gpu-{number:02}", 8) for number in range(1, 18)} | {("infer-01", 4), ("infer-02", 4)}
    assert {(node["name"], node["totalGpus"]) for node in cli("node --demo -o json").items} >= released


def test_the_demo_keeps_its_findings(cli):
    findings = cli("check -A --demo -o json", code=1).items
    assert {(job["name"], finding["id"], finding["severity"]) for finding in findings for job in finding["jobs"]} >= {
        ("folding", "gpu-xid", "error"),
        ("sweep-4", "job-partial", "warning"),
        ("llama", "job-hung", "warning"),
        ("scratch", "job-idle", "warning"),
        ("vit", "job-straggler", "warning"),
        ("ablation", "job-pending", "info"),
    }
