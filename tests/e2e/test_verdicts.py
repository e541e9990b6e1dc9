"""A pass needs evidence: slow scrapes, gaps, short histories, and jobs that only look busy."""

import subprocess
import time

import pytest

from kubectl_gputop.demo import objects
from lab.remote_write import TimeSeries
from tests.support import ACTIVITY, HOUR, MINUTE, XID, ago, gpu, gpus, node, pick, pod, seconds_since, until

# The ages of an exporter's samples, in seconds.
SCHEDULES = {
    "every-2m": range(110, 2 * HOUR, 2 * MINUTE),
    "every-3m": range(170, 2 * HOUR, 3 * MINUTE),
    "gap": [5, 35, *range(275, 2 * HOUR, 30)],
}


def sampled(lines, ages):
    now, ages = time.time(), sorted(ages, reverse=True)
    return [
        TimeSeries(metric=line.metric, labels=line.labels, samples=[(now - age, line.at(age)) for age in ages])
        for line in lines
    ]


def training(name, hung_for=-1):
    """Two GPUs at full duty, on a node of the job's name. They have only spun for the last `hung_for` seconds."""
    power, activity = until(hung_for, 600, 120), until(hung_for, 45, 0)
    return gpus(f"default/{name}", 2, name, duty=100, power=power, extra={ACTIVITY: activity})


def checks(result):
    return {check["id"]: check for check in result.json["checks"]}


def test_a_slow_scrape_or_a_gap_does_not_hide_a_hung_job_or_a_hot_card(api, prometheus, gputop):
    for schedule, ages in SCHEDULES.items():
        hung, hot = f"hung-{schedule}", f"hot-{schedule}"
        api.create(*(pod(f"default/{name}", count, name) for name, count in ((hung, 2), (hot, 1))))
        lines = training(hung, 45 * MINUTE) + gpu(f"default/{hot}", host=hot, temp=until(45 * MINUTE, 60, 93))
        prometheus.write(sampled(lines, ages))
    result = gputop.json("check --fail-on warning", code=1)
    found = {(finding["id"], finding["jobs"][0]["name"]) for finding in result.items}
    faults = {"job-hung": "hung", "gpu-hot": "hot"}
    assert found == {(rule, f"{fault}-{schedule}") for rule, fault in faults.items() for schedule in SCHEDULES}


def test_a_slow_scrape_or_a_gap_does_not_cast_doubt_on_a_healthy_job(api, prometheus, gputop):
    for name, ages in SCHEDULES.items():
        plain = f"{name}-no-activity"
        api.create(node(name, 2), pod(f"default/{name}", 2, name), node(plain, 2), pod(f"default/{plain}", 2, plain))
        prometheus.write(sampled(training(name) + gpus(f"default/{plain}", 2, plain, duty=100), ages))
    result = gputop.json("check -A --fail-on warning")
    assert (result.items, result.warnings) == ([], [])
    for rule, subjects in (("job-hung", 6), ("job-idle", 6), ("gpu-hot", 12)):
        assert pick(checks(result)[rule], "status", "judged", "notJudged") == ("passed", subjects, 0)


def test_an_xid_as_old_as_the_samples_is_a_warning_and_no_new_error(api, prometheus, gputop):
    api.create(node(gpus=1), pod("default/train", 1))
    prometheus.write(sampled(gpu("default/train", extra={XID: 48}), range(5, 20 * MINUTE, 30)))
    (finding,) = gputop.json("check -A").items
    assert pick(finding, "id", "severity", "since") == ("gpu-xid", "warning", None)
    assert "from before the samples begin" in finding["message"]


def test_the_gate_fails_a_failed_or_spinning_job_and_passes_a_bursty_one(api, prometheus, gputop):
    failed = objects.finish(pod("default/failed", 2, "failed", age=HOUR), ago(MINUTE), exit_code=1)
    api.create(failed, pod("default/hung", 2, "hung"), pod("default/just-spinning", 2, "just-spinning", age=3 * MINUTE))
    api.create(pod("default/bursty", 1, "bursty"))
    # Busy for two samples of three, and so never for a whole minute.
    bursty = gpu("default/bursty", host="bursty", duty=lambda age: 0 if age % 45 < 15 else 99)
    lines = training("failed") + training("hung", 15 * MINUTE) + bursty
    prometheus.write(sampled(lines, range(5, HOUR, 15)) + sampled(training("just-spinning", HOUR), range(5, 180, 15)))

    # This one would outlast the test if it waited.
    result = gputop.json("check failed --min-duty 50 --wait 1h", code=1)
    assert ("job-failed", "error") in [pick(finding, "id", "severity") for finding in result.items]
    assert "probably hung" in gputop("check hung --min-duty 50", code=1).out
    assert "all of its GPUs spin" in gputop("check just-spinning --min-duty 50", code=1).out
    gputop("check bursty --min-duty 50")
    assert "never held 80% for a minute" in gputop("check bursty --min-duty 80", code=1).out


def test_hold_is_not_met_by_one_good_minute(api, prometheus, gputop):
    api.create(pod("default/train", 1))
    prometheus.write(sampled(gpu("default/train", duty=until(2 * MINUTE, 10, 90)), range(5, HOUR, 15)))
    gputop("check train --min-duty 80")
    assert "over the last 5m" in gputop("check train --min-duty 80 --hold 5m", code=1).out


def test_wait_reports_each_step_from_before_the_job_exists_until_it_trains(api, prometheus, gputop, cleanup):
    prometheus.publish(gpu("default/train-0"), history=5 * MINUTE)
    command = gputop.command("check train --min-duty 50 --wait 2m")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = cleanup.enter_context(subprocess.Popen(command, env=gputop.environment({}), text=True, **pipes))
    cleanup.callback(process.kill)

    absent = process.stderr.readline()
    assert absent.startswith("waiting (") and "train" in absent
    api.create(job := objects.batch_job("default/train", 1, ago(0)))
    assert "with 0 of 1 GPU; job-low-duty" in process.stderr.readline()
    api.create(pod("default/train-0", 1, age=3 * MINUTE, owner=job))
    out, _ = process.communicate()
    assert (process.returncode, out.count("Passed"), "waiting" in out) == (0, 1, False)


def test_wait_gives_up_on_a_job_that_never_appears_as_check_does(api, gputop):
    at_once, waited = (gputop(f"check absent --source none {flag}", code=None) for flag in ("", "--wait 1s"))
    assert waited.code == at_once.code != 0
    assert waited.err.endswith(at_once.err)


def test_idle_cannot_tell_when_no_job_has_enough_samples(api, prometheus, gputop):
    api.create(pod("a/sparse", 1), pod("b/young", 1, "n2", age=5 * MINUTE), pod("c/busy", 1, "n3"))
    lines = gpu("a/sparse", duty=0) + gpu("b/young", host="n2", duty=0) + gpu("c/busy", host="n3")
    prometheus.write(sampled(lines, range(5, 5 * MINUTE, 30)))
    result = gputop.json("idle -n a", code=3)
    assert (result.items, [job["name"] for job in result.json["unknown"]]) == ([], ["sparse"])
    assert gputop.json("idle -n b").json["unknown"] == []
    assert [job["name"] for job in gputop.json("idle -A").json["unknown"]] == ["sparse"]


def test_idle_lists_hung_jobs_apart(api, prometheus, gputop):
    api.create(*(pod(f"default/{name}", 2, name) for name in ("hung", "idle", "healthy")))
    lines = training("hung", 20 * MINUTE) + training("healthy") + gpus("default/idle", 2, "idle", duty=0)
    prometheus.write(sampled(lines, range(5, HOUR, 30)))
    result = gputop.json("idle")
    (hung,) = result.json["hung"]
    assert (list(result.named), hung["name"], result.json["unknown"]) == (["idle"], "hung", [])
    (finding,) = hung["findings"]
    assert finding["id"] == "job-hung"
    assert seconds_since(finding["since"]) == pytest.approx(20 * MINUTE, abs=120)
    assert "probably hung" in gputop("idle").out
