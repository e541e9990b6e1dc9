"""Cuts an object down to the fields that gputop reads, and those without which an API server would refuse it.

A field stays only if it is listed here or in an API type, so whatever is new to us stays out.
"""

import re
from collections.abc import Collection, Iterator
from typing import Any

from msgspec import inspect

from kubectl_gputop.discovery.api_types import Annotations, Json
from kubectl_gputop.discovery.events import EventObject
from kubectl_gputop.discovery.kueue import QueueObject
from kubectl_gputop.discovery.nodes import NodeObject
from kubectl_gputop.discovery.pods import PodObject
from kubectl_gputop.model.masking import first_line

_OF_JOBS = """
    active amount applicationState backoffLimit completed completedIndexes completionMode completionTime completions
    components coordinator dependsOn driver dynamicAllocation elasticPolicy enabled endTime errorMessage executor
    failed failedIndexes finishedAt gpu gpus gpusPerNode groupName headGroupSpec initialExecutors instances
    jobDeploymentStatus jobIndex jobStatus launcherStatus leaderTemplate leaderWorkerTemplate maxReplicas minExecutors
    minReplicas mlPolicy mpi nProcPerNode nprocPerNode numNodes numOfHosts numProcPerNode parallelism path podIndex
    podSets processingResourceType processingUnits processingUnitsPerNode quantity queue rayClusterConfig
    rayClusterSpec replicas replicatedJob replicatedJobs resettingCount resourcesPerNode restarts retryCount
    runLauncherAsNode runLauncherAsWorker runPolicy runtimeRef size slotsPerWorker spark.dynamicAllocation.enabled
    spark.executor.instances sparkConf startupPolicy startupPolicyOrder succeeded suspend tasks template terminalState
    trainer vendor workerGroupSpecs workerTemplate
"""
_OF_CLAIMS = """
    adminAccess allNodes allocation allocationMode basic device deviceClassName devices exactly firstAvailable
    generation pool request resourceClaimTemplateName resourceSliceCount results shareID string
"""
_FOR_THE_SERVER = "action matchExpressions matchLabels operator selector serviceName values"
# These have keys of the user's choice, and plain values.
_MAPS = frozenset(
    {"labels", "matchLabels", "limits", "requests", "capacity", "allocatable", "flavors", "resourceUsage"}
)
_PLAIN_MAPS = _MAPS | {"executorState"}
_MESSAGES = ("message", "errorMessage")
# A message may quote an image, a command or a whole spec. Only the name of one of these may follow a quote.
_QUOTED_NAME = r'(?i:pods?|nodes?|jobs?|queue|flavor|topology|workload|namespaces?|container|serviceaccount) "[\w./-]+"'
_BEFORE_QUOTES = re.compile(rf"""(?:{_QUOTED_NAME}|\w'\w|[^"'`{{])*""")


def _field_names(api_type: inspect.Type) -> Iterator[str]:
    if isinstance(api_type, inspect.StructType):
        for field in api_type.fields if api_type.cls is not Annotations else ():
            yield field.encode_name
            yield from _field_names(field.type)
    for inner in (*getattr(api_type, "types", ()), *filter(None, [getattr(api_type, "item_type", None)])):
        yield from _field_names(inner)


_TYPED = (inspect.type_info(api_type) for api_type in (PodObject, NodeObject, EventObject, QueueObject))
_FIELDS = frozenset(
    {*(name for api_type in _TYPED for name in _field_names(api_type)), *_PLAIN_MAPS, "attributes"}
    | {*_OF_JOBS.split(), *_OF_CLAIMS.split(), *_FOR_THE_SERVER.split()}
)


def cut_down(manifest: Json, owner_keys: Collection[str]) -> Json:
    annotations = frozenset({*Annotations.__struct_encode_fields__, *owner_keys})

    def cut(key: str, value: Any) -> Any:
        if isinstance(value, list):
            return [cut(key, item) for item in value]
        if not isinstance(value, dict):
            return _cut_message(value) if key in _MESSAGES and isinstance(value, str) else value
        if key == "annotations":
            return {name: text for name, text in value.items() if name in annotations}
        has_own_keys = key in _PLAIN_MAPS or key == "attributes" or key.endswith("ReplicaSpecs")
        fields = {
            name: cut(name, inner)
            for name, inner in value.items()
            if has_own_keys or name in _FIELDS or name.endswith("ReplicaSpecs")
        }
        return _with_stand_ins(key, fields)

    result: Json = cut("", manifest)
    return result


def _cut_message(message: str) -> str:
    line = first_line(message)
    kept = match[0] if (match := _BEFORE_QUOTES.match(line)) else ""
    return line if kept == line else f"{kept}…"


def _with_stand_ins(key: str, fields: Json) -> Json:
    if key in ("containers", "initContainers"):
        return fields | {"image": "image"}
    if key in ("containerStatuses", "initContainerStatuses"):
        return fields | {"image": "image", "imageID": ""}
    if key == "terminated" and fields.get("reason") not in ("StartError", "ContainerCannotRun"):
        fields.pop("message", None)  # It may be the end of a log.
    return fields
