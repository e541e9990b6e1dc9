"""These tests check that JSON, YAML, CSV and the sort orders follow from the items and the columns."""

import csv
import io
import json

import pytest
import yaml

from kubectl_gputop.model.devices import Device, Holder, Process
from kubectl_gputop.model.jobs import GroupKind, Job, RemovedJob, Usage
from kubectl_gputop.model.pods import GpuCount
from kubectl_gputop.model.warnings import WarningCode
from kubectl_gputop.render import items
from kubectl_gputop.render.devices import DEVICES
from kubectl_gputop.render.documents import WarningItem
from kubectl_gputop.render.idle import IDLE
from kubectl_gputop.render.job_detail import JOB_DETAIL
from kubectl_gputop.render.jobs import JOBS, sort_jobs
from kubectl_gputop.render.nodes import NODE_DETAIL, NODES
from kubectl_gputop.render.records import item_columns, side_by_side, to_csv
from tests.support import ROOT


def csv_rows(text):
    return list(csv.reader(io.StringIO(text)))


@pytest.mark.parametrize("flags", ["", "--since 1h"])
def test_a_job_without_pods_has_the_csv_header_of_one_with_pods(cli, flags):
    with_pods = csv_rows(cli(f"job llama -n nlp --demo -o csv {flags}").out)
    assert csv_rows(cli(f"job ablation -n vision --demo -o csv {flags}").out) == with_pods[:1]
    assert ("gpuHours" in with_pods[0]) == bool(flags)


@pytest.mark.parametrize("command", ["job", "idle"])
def test_an_empty_list_has_the_csv_header_of_a_full_one(cli, command):
    full = csv_rows(cli(f"{command} -A --demo -o csv", code=None).out)
    assert len(full) > 1
    assert csv_rows(cli(f"{command} -n nobody --demo -o csv", code=None).out) == full[:1]


@pytest.mark.parametrize("command", ["job -A", "idle -A", "node", "device", "host --processes", "check -A", "doctor"])
def test_the_side_by_side_are_the_keys_of_the_json_and_yaml_items(cli, command):
    header = csv_rows(cli(f"{command} --demo -o csv", code=None).out)[0]
    assert list(json.loads(cli(f"{command} --demo -o json", code=None).out)["items"][0]) == header
    assert list(yaml.safe_load(cli(f"{command} --demo -o yaml", code=None).out)["items"][0]) == header


def test_an_optional_key_is_a_column_only_if_some_item_has_it():
    plain, busy = items.device_item(Device()), items.device_item(Device(processes=(Process(7), Process(8))))
    assert list(item_columns(items.DeviceItem, [plain]))[-1] == "holders"
    rows = csv_rows(to_csv(item_columns(items.DeviceItem, [plain, busy]), with_header=True))
    assert [row[-1] for row in rows] == ["processes", "", "7;8"]


def test_a_new_key_of_an_earlier_part_can_be_moved_behind_the_released_columns():
    class OwnedInstance(items.InstanceRefItem, kw_only=True):
        owner_name: str

    parts = (
        item_columns(OwnedInstance, [OwnedInstance(namespace="a", job="b", instance="c", owner_name="ada")]),
        item_columns(WarningItem, [WarningItem(code="d", message="e")]),
    )
    text = to_csv(side_by_side(*parts, last=["ownerName"]), with_header=True)
    assert text == "namespace,job,instance,code,message,ownerName\na,b,c,d,e,ada\n"


def test_two_parts_cannot_have_the_same_key():
    with pytest.raises(ValueError, match="node"):
        side_by_side(item_columns(items.InstanceItem, []), item_columns(items.DeviceItem, []))


def test_a_stream_of_records_begins_with_the_time_and_lists_stay_text():
    device = Device(holders=(Holder(user="=ada", job="7"), Holder("nlp", "llama-0", "llama")))
    columns = item_columns(items.DeviceItem, [items.device_item(device)])
    header, record = csv_rows(to_csv(columns, with_header=True, generated_at="noon"))
    assert (header[0], record[0], record[-1]) == ("generatedAt", "noon", "'=ada/7;nlp/llama-0")


@pytest.mark.parametrize(("value", "spelling"), [(87.0, "87"), (86.999, "87"), (86.994, "86.99"), (None, "null")])
def test_a_whole_number_is_written_without_a_fraction(value, spelling):
    assert json.dumps(items.rounded(value)) == spelling


def job(path, kind="Job", **fields):
    namespace, name = path.split("/")
    return Job(namespace=namespace, name=name, kind=GroupKind("batch", kind), **fields)


def test_a_removed_job_keeps_its_released_keys():
    item = items.removed_job_item(RemovedJob(job("a/b"), 0, deleted=True))
    text = to_csv(item_columns(items.RemovedJobItem, [item]), with_header=True)
    assert text == "namespace,name,kind,status,at\na,b,Job,Deleted,1970-01-01T00:00:00Z\n"


def memory(percent):
    return Usage(memory_used_bytes=percent, memory_total_bytes=100)


SORTED_JOBS = {
    "gpus": [
        job("z/z", requested=GpuCount(gpus=8)),
        job("y/y", requested=GpuCount(gpus=4, shares=1), allocated=GpuCount(gpus=4)),
        job("a/b", requested=GpuCount(gpus=4)),
        job("a/b", "RayJob", requested=GpuCount(gpus=4)),
        job("b/a", requested=GpuCount(gpus=4)),
    ],
    "duty": [job("c/c", usage=Usage(duty_percent=90)), job("b/b", usage=Usage(duty_percent=0)), job("a/a")],
    "memory": [job("c/c", usage=memory(90)), job("b/b", usage=memory(0)), job("a/a")],
    "age": [job("c/c", created_at=100), job("b/b", created_at=200), job("a/a")],
    "name": [job("z/run-10"), job("a/run-9"), job("b/run-9")],
}


@pytest.mark.parametrize("column_id", SORTED_JOBS)
def test_jobs_sort_by_a_column_with_unknown_values_last(column_id):
    expected = SORTED_JOBS[column_id]
    assert list(sort_jobs(reversed(expected), column_id)) == expected


def test_every_warning_code_is_documented():
    manual = (ROOT / "docs" / "output.md").read_text()
    assert [code for code in WarningCode if f"`{code}`" not in manual] == []


def test_the_job_table_ends_with_recent_failures(cli):
    assert cli("job -A --demo").out.endswith("1 job failed in the last 24h (--all).\n")
    assert "failed in the last" not in cli("job -A --all --demo").out


@pytest.mark.parametrize(
    ("view", "output", "sensors"),
    [
        (JOBS, None, ""),
        (JOBS, "name", ""),
        (JOBS, "wide", "POWER"),
        (JOBS, "json", "POWER"),
        (JOB_DETAIL, None, "POWER TEMPERATURE"),
        (JOB_DETAIL, "jsonpath={.items}", "POWER TEMPERATURE FAN"),
        (IDLE, "wide", ""),
        (IDLE, "csv", "POWER"),
        (NODES, None, ""),
        (NODES, "wide", "POWER"),
        (NODES, "json", ""),
        (NODE_DETAIL, None, "POWER TEMPERATURE FAN"),
        # --log writes all three, whatever the format.
        *((DEVICES, output, "POWER TEMPERATURE FAN") for output in (None, "name", "pci-map")),
    ],
)
def test_a_format_needs_the_metrics_of_its_columns(view, output, sensors):
    assert {metric.name for metric in view.needs(output).latest} == set(sensors.split())
