"""Reads dynamic resource allocation (DRA): claims, their templates, and the slices that list a node's devices."""

from collections.abc import Iterable

from msgspec import Struct

from kubectl_gputop.discovery.api_types import Json, Unstructured, dig
from kubectl_gputop.model.pods import NOTHING, UNKNOWN, ClaimRef, GpuCount, GpuRequest, total

DRA = "resource.k8s.io"
GPU_DRIVERS = frozenset({"gpu.nvidia.com", "gpu.amd.com", "gpu.intel.com"})
_CLASSES = {
    **{driver: GpuCount(gpus=1) for driver in GPU_DRIVERS},
    "vfio.gpu.nvidia.com": GpuCount(gpus=1),
    "mig.nvidia.com": GpuCount(shares=1),
}


class Claim(Struct, frozen=True):
    """A ResourceClaim or a ResourceClaimTemplate."""

    namespace: str
    name: str
    uid: str
    amount: GpuCount


class Slice(Struct, frozen=True, kw_only=True):
    """The GPUs and shares that one ResourceSlice offers on a node."""

    uid: str
    node: str | None
    pool: tuple[str, str]
    generation: int
    gpus: int
    tainted_gpus: int
    shares: int
    model: str | None


def read_claim(claim: Unstructured) -> Claim:
    meta = claim.metadata
    requests = dig(claim.spec.get("spec", claim.spec), "devices", "requests", default=())
    results = dig(claim.status, "allocation", "devices", "results")
    amounts = map(_requested, requests) if results is None else (_allocated(result, requests) for result in results)
    return Claim(meta.namespace, meta.name, meta.uid, total(amounts))


def _requested(request: Json) -> GpuCount:
    if options := request.get("firstAvailable"):
        amounts = {_requested(option) for option in options}
        return amounts.pop() if len(amounts) == 1 else UNKNOWN
    exact = request.get("exactly") or request
    unit = _CLASSES.get(exact.get("deviceClassName", ""))
    if unit is None or exact.get("adminAccess"):
        return NOTHING
    if exact.get("allocationMode") == "All":
        return UNKNOWN
    count = int(exact.get("count") or 1)
    return GpuCount(shares=count) if unit.shares or exact.get("capacity") else GpuCount(gpus=count)


def _allocated(result: Json, requests: list[Json]) -> GpuCount:
    if result.get("driver") not in GPU_DRIVERS or result.get("adminAccess"):
        return NOTHING
    name, _, option = result.get("request", "").partition("/")
    request = next((request for request in requests if request.get("name") == name), {})
    options = (choice for choice in request.get("firstAvailable") or () if choice.get("name") == option)
    device_class = next(options, request.get("exactly") or request).get("deviceClassName")
    sliced = device_class == "mig.nvidia.com" or "-mig-" in result.get("device", "")
    return GpuCount(shares=1) if sliced or result.get("shareID") else GpuCount(gpus=1)


def read_slice(resource_slice: Unstructured) -> Slice:
    spec = resource_slice.spec
    is_gpu_driver = spec.get("driver") in GPU_DRIVERS
    devices = [device.get("basic") or device for device in spec.get("devices") or () if is_gpu_driver]

    def attribute(device: Json, name: str) -> str | None:
        value: str | None = dig(device, "attributes", name, "string")
        return value

    # A card that is offered for passthrough is listed a second time, as `vfio`.
    cards = [device for device in devices if attribute(device, "type") not in ("mig", "vfio", "amdgpu-partition")]
    cards = cards or [device for device in devices if attribute(device, "type") == "vfio"]
    return Slice(
        uid=resource_slice.metadata.uid,
        node=spec.get("nodeName"),
        pool=(spec.get("driver", ""), dig(spec, "pool", "name", default="")),
        generation=dig(spec, "pool", "generation", default=0),
        gpus=len(cards),
        tainted_gpus=sum(any(taint.get("effect") != "None" for taint in card.get("taints") or ()) for card in cards),
        shares=sum(attribute(device, "type") in ("mig", "amdgpu-partition") for device in devices),
        model=next(filter(None, (attribute(device, "productName") for device in devices)), None),
    )


class Claims:
    """Count the GPUs of a request, with its DRA claims looked up. Either list is None if it could not be read."""

    def __init__(self, claims: Iterable[Claim] | None = (), templates: Iterable[Claim] | None = ()) -> None:
        self._claims_known, self._templates_known = claims is not None, templates is not None
        self._claims = {(claim.namespace, claim.name): claim for claim in claims or ()}
        self._templates = {(template.namespace, template.name): template for template in templates or ()}

    def amount(self, namespace: str, gpu_request: GpuRequest, pods: int = 1) -> GpuCount:
        if not pods:
            return NOTHING
        if not gpu_request.claims:
            return gpu_request.amount if pods == 1 else _times(gpu_request.amount, pods)
        return total(
            [_times(gpu_request.amount, pods), *(self._claimed(namespace, ref, pods) for ref in gpu_request.claims)]
        )

    def _claimed(self, namespace: str, ref: ClaimRef, pods: int) -> GpuCount:
        if claim := self._claims.get((namespace, ref.name or "")):
            amount = claim.amount
            return GpuCount(amount.gpus, amount.shares, amount.known, ((claim.uid, amount.gpus, amount.shares),))
        if template := self._templates.get((namespace, ref.template or "")):
            return _times(template.amount, pods)
        # A claim that does not exist holds nothing; one that we may not read could hold anything.
        return NOTHING if self._claims_known and (self._templates_known or not ref.template) else UNKNOWN


def _times(amount: GpuCount, factor: int) -> GpuCount:
    return GpuCount(amount.gpus * factor, round(amount.shares * factor, 6), amount.known)
