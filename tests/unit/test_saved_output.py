"""`host --input` reads saved output in every form that users have, or says why it cannot."""

import csv
import io
import json
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubectl_gputop.hosts.processes import describe
from kubectl_gputop.hosts.saved import latest, read_captures
from kubectl_gputop.model.devices import Process
from kubectl_gputop.nvidia_smi.values import UnreadableError
from lab.smi import Card, as_csv, as_table, as_xml
from tests.support import MIB, conformance_data, pick

CARDS = [Card(0), Card(1, duty=0, used=3, watts=70, celsius=30)]
MEASURES = ("dutyCyclePercent", "memoryUsedBytes", "memoryTotalBytes", "temperatureCelsius", "powerWatts")
EXPECTED = [(87, 30512 * MIB, 81559 * MIB, 61, 412), (0, 3 * MIB, 81559 * MIB, 30, 70)]
FORMATS = pytest.mark.parametrize("write", [as_table, as_csv, as_xml])
SLOT = {
    "Machine": "m",
    "DetectedGPUs": "GPU-aa, GPU-bb",
    "GPUs_GPU_aa": {"Id": "GPU-aa", "DevicePciBusId": "0000:01:00.0"},
}
POOL = [
    SLOT | {"SlotType": "Partitionable", "AssignedGPUs": "GPU-aa,GPU-bb", "GPU_bbDevicePciBusId": "0:2:0.0"},
    SLOT | {"SlotType": "Dynamic", "AssignedGPUs": "GPU-aa", "RemoteOwner": "u@x", "JobId": "7.0"},
    {"Machine": "cpu", "DetectedGPUs": 0},
]


@pytest.fixture
def read(cli, tmp_path):
    def invoke(content, flags="-o json", code=0):
        (tmp_path / "saved").write_bytes(content.encode() if isinstance(content, str) else content)
        return cli(f"host {flags} --input", tmp_path / "saved", code=code)

    return invoke


def measures(result):
    return [pick(device, *MEASURES) for device in result.items]


def test_upstream_captures_give_their_listed_values(read):
    folder = conformance_data("captures")
    rows = list(csv.DictReader((folder / "SOURCES.tsv").open(), delimiter="\t"))
    for row in rows:
        cards = [device for device in read((folder / row["file"]).read_bytes()).items if device["migInstance"] is None]
        listed = (row[key] for key in ("util_pct", "mem_used_mib", "mem_total_mib", "temp_c", "power_w"))
        expected = [
            None if text in ("NA", "-") else float(text) * unit
            for text, unit in zip(listed, (1, MIB, MIB, 1, 1), strict=True)
        ]
        assert (len(cards), list(pick(cards[0], *MEASURES))) == (int(row["gpus"]), expected), row["file"]
    assert rows


@FORMATS
@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.encode("utf-16-be"),
        lambda text: text.encode("utf-32"),
        lambda text: f"\x1b[01;32mjos\xe9\x1b[0m$ \x07\n{text}".encode("utf-16-le"),
        lambda text: f"\x1b[01;32m\u7528\u6237\x1b[0m \u276f \x07\n{text}",
        lambda text: f"jos\xe9 \xff$ nvidia-smi\n{text}".encode("cp1252"),
        lambda text: f"[me@gpu1 ~]$ nvidia-smi --query-gpu=index,memory.used\n{text}[me@gpu1 ~]$ ",
        lambda text: "".join(f"    {line}\n\n" for line in text.splitlines()).rstrip(),
    ],
)
def test_the_way_it_was_saved_changes_nothing(read, write, save):
    result = read(save(write(CARDS)))
    assert (measures(result), result.warnings) == (EXPECTED, [])


@pytest.mark.parametrize(
    "content",
    [
        'sep=;\nindex;power.draw [W];memory.used [MiB];;\n0;412,5;"30.512";;\n;;;;\n',
        'GPUs\n\n"index","power.draw [W]","memory.used [MiB]"\n"0"," 412.50 W","30,512"\n',
        "index\tpower.draw [W]\tmemory.used [MiB]\n0.0\t412.5\t30512\n",
        '"index, power.draw [W], memory.used [MiB]"\n"0, 412.50 W, 30512 MiB"\n',
    ],
)
def test_a_spreadsheets_csv(read, content):
    assert [pick(device, "index", "powerWatts", "memoryUsedBytes") for device in read(content).items] == [
        (0, 412.5, 30512 * MIB)
    ]


@FORMATS
def test_of_several_captures_the_last_is_shown_and_all_are_logged(read, write, tmp_path):
    log = tmp_path / "log.csv"
    assert measures(read(write([Card(0, duty=1), Card(1, duty=2)]) + write(CARDS), f"-o json --log {log}")) == EXPECTED
    assert [row["dutyCyclePercent"] for row in csv.DictReader(log.open())] == ["1", "2", "87", "0"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("0, 87 %, 30512 MiB\n", "noheader"),
        ("Dear diary,\n", "not the table, CSV or XML"),
        ("Failed to initialize NVML: Driver/library version mismatch\n", "version mismatch"),
        ("index, memory.used [MiB]\n0, 3 GiB\n", "line 2: in column memory.used"),
        ('index,power.draw [W]\n0,"1,024"\n', "decimals or thousands"),
        ("utilization.gpu [%]\n" + "5 %\n" * 40, "different GPUs or different times"),
        (as_xml(CARDS)[:300], "cut short"),
        ("index, memory.used [GiB]\n0, 40\n", "not GiB"),
        ("index, uuid, pci.bus_id\n0, GPU-a, 0:1:0.0\n0, GPU-b, 0:1:0.0\n", "several machines"),
        ('<!DOCTYPE x [<!ENTITY a "1">]>\n' + as_xml(CARDS).replace("87 %", "&a;"), "not a number"),
        (as_table(CARDS) + as_table(CARDS).replace("1A:00", "2A:00"), "several machines"),
    ],
)
def test_what_is_ambiguous_or_something_else_exits_2_with_the_cause(read, content, cause):
    assert cause in read(content, code=2).err


@pytest.mark.parametrize(
    ("content", "complete"),
    [(as_table(CARDS) + "WARNING: infoROM is corrupted\n", True), (as_csv(CARDS) + "2, NVIDIA", False)],
)
def test_a_cut_row_makes_the_answer_partial_and_a_remark_by_nvidia_smi_does_not(read, content, complete):
    result = read(content, code=None)
    assert (result.warnings, result.json["complete"]) == (["input"], complete)


def test_a_table_of_an_old_driver(read):
    content = "| 0.  Tesla C2050  | 0000:02:00.0  Off | 0  0 |\n"
    content += "| 30%  52 C  P0  N/A / N/A | 98% 2699MB / 2799MB | 77%  Default |\n"
    assert measures(read(content)) == [(77, 2699 * MIB, 2799 * MIB, 52, None)]


def test_a_csv_keeps_hosts_apart_and_names_a_lost_gpu(read):
    devices = read("host, index, utilization.gpu [%]\na, 0, 9 %\nb, 0, [GPU is lost]\n").items
    assert [pick(device, "node", "dutyCyclePercent", "error") for device in devices] == [
        ("a", 9, None),
        ("b", None, "GPU is lost"),
    ]


def test_a_huge_file_is_refused_and_a_long_one_needs_no_more_memory(cli, tmp_path):
    with open(tmp_path / "huge", "wb") as huge:
        huge.truncate(300 * MIB)
    assert "over 256 MB" in cli("host --input", tmp_path / "huge", code=2).err

    def peak(captures):
        stream = io.BytesIO(as_table(CARDS).encode() * captures)
        tracemalloc.start()
        latest(read_captures(stream, print), print)
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert peak(3000) < 1.5 * peak(500)


@pytest.mark.parametrize("indent", [None, 2])
def test_condor_counts_each_gpu_once_with_its_holder(read, indent):
    content = json.dumps(POOL, indent=indent)
    claimed, free = read(content, "--condor -o json").items
    assert (claimed["holders"], free["free"]) == ([{"namespace": None, "pod": None, "job": "7.0", "user": "u@x"}], True)
    assert read(content, "--condor -o pci-map").json == {"m": {"GPU-aa": "0000:01:00.0", "GPU-bb": "0000:02:00.0"}}
    assert "cut short" in read(content[:-20], "--condor", code=2).err


SAMPLES = st.sampled_from(
    [
        as_table(CARDS),
        as_csv(CARDS),
        as_xml(CARDS),
        json.dumps(POOL, indent=1),
        'DetectedGPUs="GPU-a"\nGPU_a=[ id="GPU-a"; GlobalMemoryMb=16; ]\n',
    ]
)
JUNK = st.binary(max_size=6) | st.sampled_from(
    [b"|", b",", b"\n", b'"', b"<", b"[", b"}", b"9" * 30, b"N/A", b"-", b"."]
)


@settings(max_examples=1500)
@given(SAMPLES, st.lists(st.tuples(st.floats(0, 1), st.integers(0, 60), JUNK), min_size=1, max_size=4))
def test_a_damaged_capture_gives_possible_values_or_a_clear_error(sample, damage):
    content = sample.encode()
    for fraction, cut, junk in damage:
        at = int(fraction * len(content))
        content = content[:at] + junk + content[at + cut :]
    try:
        devices = latest(read_captures(io.BytesIO(content), lambda _: None), lambda _: None)
    except UnreadableError as error:
        assert str(error)
    else:
        assert devices and all(0 <= (device.duty_percent or 0) <= 100 for device in devices)


@FORMATS
def test_a_capture_cut_anywhere_never_shows_a_wrong_number(write):
    content, truth = write(CARDS).encode(), {(card.index, card.total * MIB) for card in CARDS}
    for length in range(len(content) // 2 + 100, len(content)):
        try:
            devices = latest(read_captures(io.BytesIO(content[:length]), lambda _: None), lambda _: None)
        except UnreadableError:
            continue
        assert {(device.index, device.memory_total_bytes) for device in devices if device.memory_total_bytes} <= truth


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("RANK=5 WORLD_SIZE=16 TORCHELASTIC_RUN_ID=none SLURM_PROCID=0 SLURM_NTASKS=2 SLURM_JOB_ID=77", (5, 16, "77")),
        ("RANK=1 WORLD_SIZE=2 TORCHELASTIC_RUN_ID=run", (1, 2, "run")),
        ("HOROVOD_RANK=3 HOROVOD_SIZE=4", (3, 4, None)),
        ("OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=8 PMIX_RANK=0 PMIX_NAMESPACE=prte-1", (0, 8, "prte-1")),
        ("PMIX_RANK=2 SLURM_PROCID=2 SLURM_NTASKS=4 SLURM_JOB_ID=9", (2, 4, "9")),
        ("PMI_ID=6 SLURM_PROCID=0 SLURM_NTASKS=2", (6, None, None)),
        ("RANK=first", (None, None, None)),
    ],
)
def test_the_innermost_launcher_gives_the_rank(variables, expected):
    process = describe(Process(1), dict(pair.split("=") for pair in variables.split()))
    assert (process.rank, process.world_size, process.job_id) == expected
