"""Joins what the ledger and the existing objects say about jobs and nodes into one timeline."""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from kubectl_gputop.accounting.attribution import attribute
from kubectl_gputop.accounting.job_timeline import JobRuns, PodRun
from kubectl_gputop.accounting.time_intervals import intersect, total_seconds, union
from kubectl_gputop.analysis.samples import NodeNames
from kubectl_gputop.model.cluster import ClusterState
from kubectl_gputop.model.devices import PodKey
from kubectl_gputop.model.jobs import Instance
from kubectl_gputop.model.ledger import Interval, Ledger, PodRecord
from kubectl_gputop.model.node_health import Health
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.timeline import BOOT_SECONDS, Change, EventType, NodeIncidents, TimelineEntry
from kubectl_gputop.model.units import MINUTE, duration
from kubectl_gputop.model.xid_catalog import XidClass, look_up, xid_name

# A series and an object date the same change up to a scrape apart.
_SAME_CHANGE_SECONDS = 6 * MINUTE
# Peers outlive a fault by their collective timeout, and the pods of a lost node are failed after five minutes.
_EFFECT_SECONDS = 40 * MINUTE
_SCRAPE_SECONDS = 90
_TEXTS = {
    EventType.NODE_NOT_READY: "the node is not Ready",
    EventType.NODE_READY: "the node is Ready again",
    EventType.NODE_CORDONED: "the node was cordoned",
    EventType.NODE_UNCORDONED: "the node was uncordoned",
}
_DRIVER_LABEL = "nvidia.com/cuda.driver-version.full"


def job_runs(ledger: Ledger, state: ClusterState | None) -> list[JobRuns]:
    """Return every job with its pods. An object is exact, so it takes the place of its pod's record."""
    restarts: dict[PodKey | None, list[float]] = defaultdict(list)
    for change in ledger.changes:
        if change.type is EventType.JOB_RESTARTED:
            restarts[change.pod].append(change.time)
    all_runs = {
        (job.namespace, job.name, job.kind.kind or None): JobRuns(
            job.namespace,
            job.name,
            job,
            [
                _of_instance(instance, restarts[instance.pod.key])
                for instance in job.instances
                if instance.pod.started_at
            ],
        )
        for job in (state.jobs if state else ())
        if job.uses_gpus
    }
    for past in attribute(ledger.pods, state):
        runs = all_runs.get(past.key) or JobRuns(past.namespace, past.name, None, [])
        starts = {pod.name: pod.start for pod in runs.pods}
        gone = (record for record in past.pods if _precedes(record, starts.get(record.name, math.inf)))
        uids = {instance.pod.uid for instance in runs.job.instances} if runs.job else set()
        pods = [
            _of_record(record, restarts[record.namespace, record.name]) for record in gone if record.uid not in uids
        ]
        all_runs[past.key] = runs._replace(pods=[*pods, *runs.pods], records=past.pods)
    return list(all_runs.values())


def _precedes(record: PodRecord, start: float) -> bool:
    """Tell whether a record is of an earlier pod than the one that took its name at `start`."""
    return record.last_at <= start + _SCRAPE_SECONDS and bool(record.uid or record.first_at < start - _SCRAPE_SECONDS)


def _of_instance(instance: Instance, restart_times: Iterable[float]) -> PodRun:
    pod, start = instance.pod, instance.pod.started_at or 0
    restarts = [time for time in restart_times if time >= start]
    last_restarts = (ending.finished_at for ending in pod.terminations if ending.previous)
    restarts += [time for time in last_restarts if all(abs(time - known) > _SAME_CHANGE_SECONDS for known in restarts)]
    gpus, outcome = instance.requested.gpus + instance.requested.shares, pod.phase if pod.finished else None
    return PodRun(pod.name, pod.node, gpus, start, pod.ended_at or math.inf, outcome, pod.failure, restarts)


def _of_record(record: PodRecord, restart_times: Iterable[float]) -> PodRun:
    restarts = [time for time in restart_times if record.first_at <= time <= record.last_at]
    gpus = record.gpus + record.shares
    return PodRun(
        record.name, record.node, gpus, record.first_at, record.last_at, record.outcome, record.reason, restarts
    )


def node_entries(ledger: Ledger, nodes: Sequence[Node], all_runs: Iterable[JobRuns]) -> list[TimelineEntry]:
    """Return the XIDs and the changes of nodes. Where an object tells of the same change, its words count."""
    by_name, names = {node.name: node for node in nodes}, NodeNames(nodes, ())
    jobs = {(runs.namespace, pod.name): runs.name for runs in all_runs for pod in runs.pods}
    entries = [entry for node in nodes for entry in _of_node(node)]
    known = defaultdict(list)
    for entry in entries:
        known[entry.type, entry.node].append(entry.time)
    for change in ledger.changes:
        change = replace(change, node=names.resolve(change.node) or change.node)
        if change.type is EventType.XID:
            entries.append(_of_xid(change, by_name.get(change.node or ""), jobs))
        elif change.node and all(
            abs(change.time - time) > _SAME_CHANGE_SECONDS for time in known[change.type, change.node]
        ):
            entries.append(
                replace(_node_entry(change.time, change.type, change.node, change.detail), until=change.until)
            )
    return list(_excusing_planned(entries))


def _excusing_planned(entries: Iterable[TimelineEntry]) -> Iterator[TimelineEntry]:
    """Yield the entries by time. A cordoned node goes down because someone reboots or removes it."""
    is_cordoned: dict[str | None, bool] = {}
    for entry in sorted(entries, key=lambda entry: entry.time):
        if entry.type in (EventType.NODE_CORDONED, EventType.NODE_UNCORDONED):
            is_cordoned[entry.node] = entry.type is EventType.NODE_CORDONED
        is_planned = entry.type is EventType.NODE_NOT_READY and is_cordoned.get(entry.node)
        yield replace(entry, is_incident=False) if is_planned else entry


def _node_entry(time: float, event_type: EventType, node: str, detail: str = "") -> TimelineEntry:
    is_incident = event_type in (EventType.NODE_NOT_READY, EventType.NODE_UNHEALTHY)
    return TimelineEntry(
        time=time, type=event_type, node=node, text=detail or _TEXTS[event_type], is_incident=is_incident
    )


def _of_node(node: Node) -> Iterator[TimelineEntry]:
    if node.status_since and node.status_since > (node.joined_at or 0) + BOOT_SECONDS * (node.status == "Ready") - 1:
        yield _node_entry(
            node.status_since, EventType.NODE_READY if node.status == "Ready" else EventType.NODE_NOT_READY, node.name
        )
    for report in node.reports(Health.FAULT):
        if report.since:
            yield _node_entry(report.since, EventType.NODE_UNHEALTHY, node.name, str(report))


def _of_xid(change: Change, node: Node | None, jobs: Mapping[PodKey, str]) -> TimelineEntry:
    code, pod = change.xid or 0, change.pod
    return TimelineEntry(
        time=change.time,
        type=EventType.XID,
        text=f"{xid_name(code)} on GPU {change.device.label if change.device else '?'}",
        namespace=pod[0] if pod else None,
        job=jobs.get(pod) if pod else None,
        pod=pod[1] if pod else None,
        node=change.node,
        is_incident=look_up(code).xid_class in (XidClass.HARDWARE, XidClass.UNCERTAIN),
        xid=code,
        device=change.device,
        driver=change.driver or (node.labels.get(_DRIVER_LABEL) if node else None),
    )


def with_faults(job_entries: Iterable[TimelineEntry], of_nodes: Iterable[TimelineEntry]) -> Iterator[TimelineEntry]:
    """Tie each failure to the first fault that came just before it, on one of the job's nodes."""
    faults = sorted((entry for entry in of_nodes if entry.is_incident), key=lambda entry: entry.time)
    for entry in job_entries:
        is_failure = entry.type in (EventType.JOB_FAILED, EventType.JOB_RESTARTED)
        earlier = (
            fault
            for fault in (faults if is_failure else ())
            if fault.node in entry.job_nodes and -_SCRAPE_SECONDS <= entry.time - fault.time <= _EFFECT_SECONDS
            if fault.job is None or (fault.namespace, fault.job) == (entry.namespace, entry.job)
        )
        if fault := next(earlier, None):
            what = (
                f"XID {fault.xid} on {fault.node}"
                if fault.xid
                else f"{fault.node} became {fault.type[5:].replace('-', ' ')}"
            )
            text = f"{entry.text}; {duration(entry.time - fault.time)} after {what}"
            pod = entry.pod if entry.node == fault.node else fault.pod
            entry = replace(entry, text=text, node=fault.node, pod=pod, is_incident=True, fault=fault)
        yield entry


def rank_nodes(
    entries: Iterable[TimelineEntry], period: Interval, with_xids: Container[str | None], has_states: bool
) -> list[NodeIncidents]:
    """Return the nodes that had incidents, the worst first. `entries` also has the changes before the period."""
    by_node = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: entry.time):
        by_node[entry.node or ""].append(entry)
    rows = []
    for name, of_node in by_node.items():
        incidents = [entry for entry in of_node if entry.is_incident and period[0] <= entry.time <= period[1]]
        down_seconds = total_seconds(intersect(union(_down_intervals(of_node)), [period]))
        xids = sum(entry.type is EventType.XID for entry in incidents)
        if name and (incidents or down_seconds):
            row = NodeIncidents(
                name=name,
                incidents=len(incidents),
                failed_jobs=len({(entry.namespace, entry.job) for entry in incidents if entry.type.startswith("job-")}),
                xids=xids if xids or name in with_xids else None,
                down_seconds=down_seconds if has_states or down_seconds else None,
                last=incidents[-1] if incidents else None,
            )
            rows.append(row)
    return worst_first(rows)


def worst_first(rows: Iterable[NodeIncidents]) -> list[NodeIncidents]:
    return sorted(rows, key=lambda row: (-row.incidents, -(row.down_seconds or 0), row.name))


def _down_intervals(entries: Sequence[TimelineEntry]) -> Iterator[Interval]:
    ups = [entry.time for entry in entries if entry.type is EventType.NODE_READY]
    for entry in entries:
        if entry.type is EventType.NODE_NOT_READY and entry.is_incident:
            yield entry.time, min((time for time in ups if time > entry.time), default=entry.until)
