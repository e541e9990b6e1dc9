"""Everything that a release has published, as released_interface.py lists it, is still there."""

import csv
import io
import json
import re
import subprocess
from xml.etree import ElementTree

import pytest
import yaml

from kubectl_gputop.commands.usage import UsageReport
from kubectl_gputop.model.explanations import Cause
from kubectl_gputop.model.results import Header
from kubectl_gputop.model.warnings import WarningCode
from kubectl_gputop.render.usage import USAGE
from tests.running import BIN, Gputop
from tests.unit.released_interface import (
    CAUSES,
    CHOICES,
    COMMON_FLAGS,
    CSV_COLUMNS,
    DOCUMENTS,
    ENVELOPE,
    EVIDENCE,
    EXIT_CODES,
    FINDING_IDS,
    FLAGS,
    FORMAT_1_LOG,
    MISSING_INTERVAL,
    SHORT_FORMS,
    WARNING_CODES,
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
    help_text = cli("job -h").out + cli("fit -h").out + cli("options").out
    spellings = [set(line.split(", ")) for line in re.findall(r"^  (-[\w-]+(?:, -[\w-]+)*)", help_text, re.M)]
    assert [pair for pair in SHORT_FORMS.items() if not any(set(pair) <= flag for flag in spellings)] == []


@pytest.mark.parametrize(("line", "values"), CHOICES.items())
def test_each_choice_gives_an_answer(cli, line, values):
    for value in values.split():
        assert cli(f"--demo {line} {value}", code=1 if line.startswith("check") else 0).out, value


@pytest.mark.parametrize("line", ["job -n nlp", "node", "why vit -n vision", "fit", "usage -A --since 1h"])
def test_a_template_picks_out_fields(cli, tmp_path, line):
    template = tmp_path / "template"
    template.write_text("{.apiVersion}")
    for output in ("jsonpath={.apiVersion}", f"jsonpath-file={template}"):
        assert cli(f"{line} --demo -o", output).out.strip() == "gputop/v1"
    assert cli(f"{line} --demo -o custom-columns=TITLE:.name").out.startswith("TITLE")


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


def test_a_variable_sets_the_owner_key(cli, monkeypatch):
    monkeypatch.setenv("GPUTOP_OWNER_KEY", "kueue.x-k8s.io/queue-name")
    (job,) = cli("job ablation -n vision --demo -o json").items
    assert job["owner"] == job["queue"]


@pytest.mark.parametrize(("line", "code"), EXIT_CODES)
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


def test_findings_keep_the_keys_of_their_evidence(cli):
    evidence = {finding["id"]: finding["evidence"] for finding in cli("check -A --demo -o json", code=1).items}
    for finding_id, keys_by_path in EVIDENCE.items():
        assert_keys(evidence[finding_id], keys_by_path)


def test_the_intervals_that_usage_could_not_read_keep_their_keys():
    report = UsageReport(header=Header(now=7200), end=7200, missing=((0, 3600),))
    assert_keys(USAGE.document(report), {"missing": MISSING_INTERVAL})


def test_causes_and_warning_codes_are_kept():
    assert set(CAUSES.split()) <= set(Cause)
    assert set(WARNING_CODES.split()) <= set(WarningCode)


def test_the_verdict_keeps_its_prometheus_metrics(cli):
    text = cli("check -A --demo -o prometheus", code=1).out
    names = {"gputop_finding", "gputop_check_verdict", "gputop_check_timestamp_seconds"}
    assert names <= set(re.findall(r"^\w+", text, re.M))
    labels = re.findall(r'(\w+)="', re.search(r'^gputop_finding\{.*"gpu-xid".*', text, re.M)[0])
    assert {"id", "job", "job_name", "namespace", "node", "severity"} <= set(labels)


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
    for skipped in (ids[:-1], ids[-1:]):  # Skipping every rule is refused.
        findings = cli("check -A --demo -o json --skip", ",".join(skipped), code=None).items
        assert not set(skipped) & {finding["id"] for finding in findings}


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
        ("nlp", "gpt-neox", "PyTorchJob", "Failed", 32, 0),
        ("speech", "tts", "Job", "Pending", 8, 0),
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
        ("tts", "job-pending", "warning"),
        ("gpt-neox", "job-failed", "info"),
    }


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        ("gpt-neox", "gpu-oom"),
        ("sweep-4", "fragmented"),
        ("tts", "quota"),
        ("ablation", "queued"),
        ("llama", "job-hung"),
        ("whisper", "none"),
    ],
)
def test_the_demo_keeps_its_causes(cli, job, cause):
    assert cli(f"why {job} -A --demo -o name").out == f"{cause}\n"
