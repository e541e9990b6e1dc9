"""Reads what pods ask of a node, from a pod or from the templates in a job's spec."""

from collections import Counter

import msgspec
from msgspec.structs import replace

from kubectl_gputop.discovery import pod_sets
from kubectl_gputop.discovery.api_types import ApiStruct, Json, Quantities, Resources, Unstructured, dig
from kubectl_gputop.discovery.kinds import KINDS
from kubectl_gputop.discovery.resources import GpuResources, parse_quantity
from kubectl_gputop.model.pods import GpuRequest
from kubectl_gputop.model.scheduling import Demand, Requests


class _Container(ApiStruct, frozen=True):
    resources: Resources | None = None
    restart_policy: str | None = None


class ResourceSpec(ApiStruct, frozen=True):
    """The fields of a pod spec that decide how much of a node it takes."""

    containers: tuple[_Container, ...] | None = None
    init_containers: tuple[_Container, ...] | None = None
    resources: Resources | None = None
    overhead: Quantities | None = None


def _amounts(quantities: Quantities | None) -> Counter[str]:
    return Counter({name: parse_quantity(text) for name, text in (quantities or {}).items()})


def _requested(resources: Resources | None) -> Counter[str]:
    """The API server takes a limit for the request where there is none."""
    return _amounts((resources.limits or {}) | (resources.requests or {}) if resources else None)


def pod_requests(spec: ResourceSpec) -> Requests:
    """Counts as the scheduler does: what runs together or the largest init container, and the overhead on top."""
    running: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in spec.init_containers or ():
        if container.restart_policy == "Always":
            running += _requested(container.resources)
        else:
            peak |= running + _requested(container.resources)
    for container in spec.containers or ():
        running += _requested(container.resources)
    requests = running | peak
    if spec.resources:  # The pod's own requests replace its containers'. Its limits stand in only if those have none.
        requests = Counter(dict(_amounts(spec.resources.limits)) | requests | dict(_amounts(spec.resources.requests)))
    return dict(requests + _amounts(spec.overhead))


def demand_of(template: Json | None, count: int, is_template: bool = True) -> Demand:
    spec = dig(template, "spec", default={})
    return Demand(
        count=count,
        requests=pod_requests(msgspec.convert(spec, ResourceSpec)),
        spec=spec,
        metadata=dig(template, "metadata", default={}),
        is_template=is_template,
        is_complete=any("name" in container or "image" in container for container in spec.get("containers") or ()),
    )


def demands_of(manifest: Json, resources: GpuResources, runtime: Json | None = None) -> dict[str, Demand] | None:
    """The pods that an object would run together, by role. Returns None for a kind whose pods we cannot read.

    A spec of the wrong shape raises one of `workloads.UNREADABLE`. `runtime` is the spec of a TrainJob's runtime.
    """
    kind = str(manifest.get("apiVersion", "")).rpartition("/")[0], str(manifest.get("kind"))
    if kind == ("", "Pod"):
        return {"": demand_of(manifest, 1)}
    if not (adapter := KINDS.get(kind)) or not adapter.pod_sets:
        return None
    # The adapters return only each role's GPUs, so the templates are noted as they pass.
    templates: dict[int, tuple[GpuRequest, Json | None]] = {}

    def note_template(template: Json | None) -> GpuRequest:
        gpu_request = replace(resources.request_of_template(template))
        templates[id(gpu_request)] = gpu_request, template
        return gpu_request

    job = msgspec.convert({key: manifest.get(key) or {} for key in ("metadata", "spec", "status")}, Unstructured)
    roles = pod_sets.train_job(job, note_template, runtime) if runtime else adapter.pod_sets(job, note_template)
    if roles is None or any(id(role.gpu_request) not in templates for role in roles):
        return None
    demands = {}
    for position, role in enumerate(roles):
        if role.count and (role.counted or not role.gpu_request):
            demand = demand_of(templates[id(role.gpu_request)][1], role.count)
            # Spark sets a pod's CPU and memory from its own fields, whatever the template says.
            demand = replace(demand, is_complete=False) if kind[1] == "SparkApplication" else demand
            # The components of an AppWrapper can have roles of the same name.
            demands[role.role if role.role and role.role not in demands else f"{role.role}{position}"] = demand
    return demands
