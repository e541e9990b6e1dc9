import csv
import io
import os

import pytest

# Format 1. Files that begin like this must be accepted by every later release.
STORED = (
    "time,node,index,migInstance,uuid,fanPercent,temperatureCelsius,powerWatts,memoryUsedBytes,memoryTotalBytes,"
    "dutyCyclePercent,holder\n"
    '2026-12-25T10:00:00Z,gpu-01,0,,GPU-1,,61,412.5,1048576,2097152,87,"a/b,c"\n'
)


def test_a_log_torn_at_any_byte_keeps_its_lines_and_spoils_no_new_one(cli, tmp_path):
    log, saved = tmp_path / "log.csv", tmp_path / "saved.csv"
    saved.write_text("index, utilization.gpu [%]\n3, 55 %\n")
    for length in range(len(STORED) + 1):
        log.write_text(STORED[:length])
        cli("host box --input", saved, "--log", log)
        text = log.read_text()
        last = list(csv.DictReader(io.StringIO(text)))[-1]
        assert text.startswith(STORED[:length]) and text.count("time,node") == 1
        assert (last["node"], last["index"], last["dutyCyclePercent"], last["powerWatts"]) == ("box", "3", "55", "")


def test_a_file_with_other_columns_is_left_alone(cli, tmp_path):
    (tmp_path / "other.csv").write_text("time,loss\n1,0.5\n")
    assert "other columns" in cli("device --demo --log", tmp_path / "other.csv", code=2).err
    assert (tmp_path / "other.csv").read_text() == "time,loss\n1,0.5\n"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="this system has no /dev/full")
def test_a_full_disk_is_a_clear_error(cli):
    assert "No space left on device" in cli("device --demo --log /dev/full", code=3).err
