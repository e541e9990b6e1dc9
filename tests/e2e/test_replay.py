"""Recorded GPU traces, replayed into the real Prometheus, come out of gputop as their files have them."""

import csv
import json
import statistics
from dataclasses import replace

import pytest

from lab import traces
from lab.traces import Replay, Row, Run
from tests.support import MIB, conformance_data, pick


def rows_in_file(replay):
    """Read each GPU's last row before the cut straight from the file, so that the loader is tested too."""
    with open(conformance_data("traces") / f"{replay.run.name}.csv") as table:
        rows = [row for row in csv.DictReader(table) if float(row["seconds"]) <= replay.minute * 60]
    return {int(row["gpu"]): row for row in rows}


@pytest.fixture
def real_runs():
    return traces.load_runs(conformance_data("traces")).values()


def test_the_job_list_shows_every_real_run_at_each_cut(real_runs, api, prometheus, gputop):
    replays = [
        Replay(run=run, minute=minute, name=f"{run.name}-{cut}")
        for run in real_runs
        for cut, minute in (("early", 5), ("middle", run.minutes // 2), ("end", run.minutes))
    ]
    traces.publish(api, prometheus, replays, history_minutes=15)
    jobs = gputop.json("job -A").named
    assert replays and set(jobs) == {replay.name for replay in replays}
    for replay in replays:
        job, rows = jobs[replay.name], rows_in_file(replay).values()
        assert pick(job, "status", "allocatedGpus", "reportingGpus") == ("Running", len(rows), len(rows)), replay.name
        duty = statistics.mean(float(row["duty"]) for row in rows)
        assert job["dutyCyclePercent"] == pytest.approx(duty, abs=0.01), replay.name
        assert job["memoryUsedBytes"] == sum(float(row["memory_used_mib"]) for row in rows) * MIB, replay.name


def test_the_live_view_of_an_instance_shows_each_gpu_of_every_real_run(real_runs, api, prometheus, gputop):
    def number(cell, unit=1):
        return float(cell) * unit if cell else None

    assert real_runs
    for run in real_runs:
        # Each run is published just before its turn, so that its samples are fresh on a slow machine too.
        replay = Replay(run=run, minute=20, name=run.name)
        traces.publish(api, prometheus, [replay], history_minutes=5)
        with gputop.live(f"job {replay.name} -n {traces.NAMESPACE} -i {replay.pod}") as frames:
            (instance,) = frames.until(lambda frame: True).items[0]["instances"]
        keys = ("dutyCyclePercent", "memoryUsedBytes", "memoryTotalBytes", "powerWatts", "temperatureCelsius")
        assert {device["uuid"]: pick(device, *keys) for device in instance["devices"]} == {
            replay.uuid(gpu): (
                number(row["duty"]),
                number(row["memory_used_mib"], MIB),
                number(row["memory_total_mib"], MIB),
                number(row["power_w"]),
                number(row["temp_c"]),
            )
            for gpu, row in rows_in_file(replay).items()
        }, run.name


def stored_samples(monitoring, replay, cut_time):
    """Return each metric's samples as (seconds after the cut, value)."""
    reply = json.loads(monitoring.call("/api/v1/query", query=f'{{pod="{replay.pod}"}}[1h]'))
    return {
        series["metric"]["__name__"].removeprefix("DCGM_FI_DEV_"): [
            (moment - cut_time, float(value)) for moment, value in series["values"]
        ]
        for series in reply["data"]["result"]
    }


def test_only_the_rows_between_the_history_limit_and_the_cut_are_stored(api, prometheus, gputop, tmp_path):
    (tmp_path / "SOURCES.tsv").write_text("file\tmodel\tlabel\ntiny.csv\tunknown (1 GB)\thealthy\n")
    (tmp_path / "tiny.csv").write_text(
        "seconds,gpu,duty,power_w,memory_used_mib,memory_total_mib,temp_c,sm_clock_mhz,power_limit_w,mem_util\n"
        "30,0,1,1,1,1000,1,1,300,1\n"
        "60,0,10,100.5,200,1000,,1400,300,0\n"
        "90,0,,110,1001,1000,,1500,300,7\n"
        "120,0,30,120,400,1000,,1600,300,8\n"
        "150,0,1,1,1,1000,1,1,300,1\n"
    )
    run = traces.load_runs(tmp_path)["tiny"]
    original = Replay(run=run, minute=2, name="original")
    spliced = Replay(run=run.splice(lambda row: replace(row, duty=100), start=1.5), minute=2, name="spliced")
    cut_time = traces.publish(api, prometheus, [original, spliced], history_minutes=1)

    jobs = gputop.json("job -A").named
    assert {name: job["dutyCyclePercent"] for name, job in jobs.items()} == {"original": 30, "spliced": 100}
    assert stored_samples(prometheus, original, cut_time) == {
        "GPU_UTIL": [(-60, 10), (0, 30)],
        "MEM_COPY_UTIL": [(-60, 0), (-30, 7), (0, 8)],
        "POWER_USAGE": [(-60, 100.5), (-30, 110), (0, 120)],
        "SM_CLOCK": [(-60, 1400), (-30, 1500), (0, 1600)],
        "FB_USED": [(-60, 200), (-30, 1001), (0, 400)],
        "FB_FREE": [(-60, 800), (0, 600)],
    }
    assert stored_samples(prometheus, spliced, cut_time)["GPU_UTIL"] == [(-60, 10), (-30, 100), (0, 100)]
    prometheus.clear()
    assert stored_samples(prometheus, original, cut_time) == {}
    with pytest.raises(ValueError, match="no minute 3"):
        Replay(run=run, minute=3, name="late")


def test_playing_stores_the_later_rows_and_then_completes_the_job(api, prometheus, gputop, monkeypatch):
    monkeypatch.setattr(traces, "_LINGER_SECONDS", 0)
    rows = tuple(Row(seconds=second, gpu=0, duty=second) for second in (0, 60, 61, 62))
    replay = Replay(run=Run(name="short", model="NVIDIA L4", label="healthy", rows=rows), minute=1, name="short")
    cut_time = traces.publish(api, prometheus, [replay])
    traces.play(api, prometheus, [replay], cut_time)
    assert stored_samples(prometheus, replay, cut_time) == {"GPU_UTIL": [(-60, 0), (0, 60), (1, 61), (2, 62)]}
    assert pick(gputop.json("job -A --all").items[0], "status", "allocatedGpus") == ("Succeeded", 0)
