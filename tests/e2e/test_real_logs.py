"""`why` on the logs of real failures, which the real API server fetches from the lab's kubelet."""

import csv

from kubectl_gputop.demo.objects import batch_job, condition, finish, stamp
from lab.kubelet import serve_logs
from tests.support import ago, conformance_data, node, pod


def test_real_logs_give_their_cause_and_line(plane, api, gputop, cleanup):
    folder, ended_at, logs = conformance_data("logs"), ago(60), {}
    with open(folder / "SOURCES.tsv") as table:
        rows = list(csv.DictReader(table, delimiter="\t", quoting=csv.QUOTE_NONE))
    api.create(node("n1"))
    serve_logs(plane, "n1", lambda container, previous: logs[container], cleanup)
    wrong, false_causes = [], []
    for number, row in enumerate(rows):
        job = batch_job(f"logs/j{number}", 1, ago(600))
        conditions = [condition(name, ended_at) for name in ("FailureTarget", "Failed")]
        job["status"] = {"startTime": stamp(ago(600)), "conditions": conditions}
        api.create(job, finish(pod(f"logs/j{number}-0", 1, age=600, owner=job), ended_at, 1))
        lines = (folder / row["file"]).read_bytes().decode(errors="replace").removesuffix("\n").split("\n")
        logs[f"logs/j{number}-0/main"] = "".join(f"{stamp(ended_at - 1)} {line}\n" for line in lines)
        (item,) = gputop.json(f"why j{number} -n logs --source=none", code=None).items
        shown = [fact["text"] for fact in item["evidence"]]
        has_cause = item["cause"] in row["cause"].split(" || ")
        if not (has_cause and any(words in text for words in row["shows"].split(" || ") for text in shown)):
            wrong.append((row["file"], item["cause"], shown))
        if not has_cause and item["cause"] not in ("error", "unknown"):
            false_causes.append(row["file"])
    assert rows and (wrong, false_causes) == ([], [])
