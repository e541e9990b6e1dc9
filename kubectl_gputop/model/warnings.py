"""Warnings go with an answer that is partial or old. Unlike errors, they do not end the command."""

from enum import StrEnum

from msgspec import Struct


class WarningCode(StrEnum):
    """The values of `warnings[].code`. They are public, and docs/output.md explains each."""

    CLUSTER_STALE = "cluster-stale"
    CONTEXT_FAILED = "context-failed"
    DISCOVERY_FAILED = "discovery-failed"
    EXEC_FAILED = "exec-failed"
    EXPORTERS_FAILED = "exporters-failed"
    FORBIDDEN = "forbidden"
    GONE = "gone"
    GPUS_UNKNOWN = "gpus-unknown"
    HISTORY_FAILED = "history-failed"
    HOST_FAILED = "host-failed"
    HOST_STALE = "host-stale"
    INPUT = "input"
    LIST_FAILED = "list-failed"
    LOGS_PARTIAL = "logs-partial"
    MALFORMED = "malformed"
    METRIC_ABSENT = "metric-absent"
    METRICS_PARTIAL = "metrics-partial"
    METRICS_STALE = "metrics-stale"
    NODE_FAULT = "node-fault"
    NO_CLUSTER = "no-cluster"
    NO_GPU_SERIES = "no-gpu-series"
    NO_HISTORY = "no-history"
    NO_METRICS = "no-metrics"
    NO_POD_LABELS = "no-pod-labels"
    NO_PRICE = "no-price"
    PODS_WITHOUT_SAMPLES = "pods-without-samples"
    PROMETHEUS_FAILED = "prometheus-failed"
    SEVERAL_CLUSTERS = "several-clusters"
    STALE = "stale"
    UNKNOWN_RESOURCE = "unknown-resource"
    UNUSED_PRICE = "unused-price"


class ReportWarning(Struct, frozen=True):
    """Something that the reader of an answer must know about it."""

    code: WarningCode
    message: str
    partial: bool = True
    """Whether a part of the answer is missing because of it."""
    stale: bool = False
    """Whether the answer shows older data because of it."""
