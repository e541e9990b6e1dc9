"""A view says what one command prints, and a printer writes any view in one format of `-o`."""

from collections.abc import Callable, Iterable, Mapping
from enum import Enum, auto
from functools import partial
from typing import Any, Generic, TypeVar

from msgspec import UNSET, Struct
from msgspec.structs import replace

from kubectl_gputop.commands.device import DeviceList
from kubectl_gputop.commands.idle import IdleList
from kubectl_gputop.commands.job import JobList
from kubectl_gputop.commands.node import NodeList
from kubectl_gputop.model.results import Result
from kubectl_gputop.render import items
from kubectl_gputop.render.devices import device_blocks, host_blocks
from kubectl_gputop.render.documents import Document, build_document, pci_map, to_json, to_yaml
from kubectl_gputop.render.history import comparison_blocks, idle_blocks, period_blocks
from kubectl_gputop.render.instances import instance_rows
from kubectl_gputop.render.jobs import job_blocks, job_detail_blocks
from kubectl_gputop.render.nodes import node_blocks, node_detail_blocks
from kubectl_gputop.render.records import CsvColumns, Part, csv_columns, item_columns, to_csv
from kubectl_gputop.render.tables import Block, Style, format_blocks
from kubectl_gputop.render.text import printable

R = TypeVar("R", bound=Result)


class StartPage(Enum):
    """The live screen of a view opens on one of these pages."""

    JOBS = auto()
    JOB = auto()
    JOB_PERIOD = auto()
    IDLE = auto()
    NODES = auto()
    NODE_DEVICES = auto()
    DEVICES = auto()
    HOSTS = auto()


class View(Struct, Generic[R], frozen=True, kw_only=True):
    """A view turns one type of result into what the printers need."""

    blocks: Callable[[R, bool], list[Block]]
    """This gives the tables and lines for people. The second argument is true for `-o wide`."""
    document: Callable[[R], Document]
    csv: Callable[[R], CsvColumns]
    names: Callable[[R], Iterable[str]]
    nothing: str = ""
    """This message goes to stderr in place of an empty table."""
    formats: Mapping[str, Callable[[R, bool], str]] = {}
    """These formats belong to this view alone. The second argument is true if the result is one of a stream."""
    start_page: StartPage | None = None
    """A command without `--refresh` has none."""


def _print_tables(view: View[R], result: R, style: Style, streaming: bool) -> str:
    return format_blocks(view.blocks(result, style.wide), style)


def _print_json(view: View[R], result: R, style: Style, streaming: bool) -> str:
    return to_json(view.document(result), one_line=streaming)


def _print_yaml(view: View[R], result: R, style: Style, streaming: bool) -> str:
    return ("---\n" if streaming else "") + to_yaml(view.document(result))


def _print_csv(view: View[R], result: R, style: Style, streaming: bool) -> str:
    generated_at = items.timestamp(result.header.now) if streaming else None
    return to_csv(view.csv(result), with_header=style.headers, generated_at=generated_at)


def _print_names(view: View[R], result: R, style: Style, streaming: bool) -> str:
    return "".join(f"{printable(name)}\n" for name in view.names(result))


_PRINTERS: dict[str | None, Callable[[View[Any], Any, Style, bool], str]] = {
    None: _print_tables,
    "wide": _print_tables,
    "json": _print_json,
    "yaml": _print_yaml,
    "csv": _print_csv,
    "name": _print_names,
}


def render(view: View[R], result: R, output: str | None, style: Style, streaming: bool = False) -> str:
    """Return a result in the format that `-o` names. `streaming` says that more results will follow."""
    if output and output in view.formats:
        return view.formats[output](result, streaming)
    if output and "=" in output:
        from kubectl_gputop.render.template_formats import document_printer

        return document_printer(output)(view.document(result), style)
    return _PRINTERS[output](view, result, style, streaming)


def _job_document(result: JobList, with_instances: bool = False, **extra: object) -> Document:
    return build_document(
        "JobList",
        result.header,
        totals=items.job_totals_item(requested=result.totals.requested, allocated=result.totals.allocated),
        items=[items.job_item(job, with_instances) for job in result.jobs],
        departed=[items.removed_job_item(removed) for removed in result.departed] or UNSET,
        **extra,
    )


def _job_names(result: JobList) -> list[str]:
    return [job.full_name for job in result.jobs]


def _instance_csv(result: JobList) -> CsvColumns:
    """Return a record for each device of each instance."""
    names, instances, devices = [], [], []
    for job in result.jobs:
        for instance, device in instance_rows(job.instances):
            names.append(items.InstanceRefItem(namespace=job.namespace, job=job.name, instance=instance.pod.name))
            instances.append(items.instance_item(instance))
            devices.append(items.device_item(device))
    history = ["history"] if any(job.history for job in result.jobs) else []
    return csv_columns(
        Part(item_type=items.InstanceRefItem, items=names),
        Part(item_type=items.InstanceItem, items=instances, omit=["name", "devices"], always=history),
        Part(item_type=items.DeviceItem, items=devices, omit=["node", "free", "holders"]),
        # A key that is added to any of these items, or to HistoryItem, is appended here.
        last=["meanPowerWatts", "energyKwh"],
    )


def _idle_document(result: IdleList) -> Document:
    unknown, hung = ([items.job_item(job) for job in jobs] for jobs in (result.unknown_jobs, result.hung_jobs))
    return _job_document(result, unknown=unknown, hung=hung)


def _idle_csv(result: IdleList) -> CsvColumns:
    jobs = [items.job_item(job) for job in result.jobs]
    return csv_columns(Part(item_type=items.JobItem, items=jobs, always=items.IDLE_KEYS))


def _node_document(result: NodeList, with_devices: bool = False) -> Document:
    return build_document(
        "NodeList",
        result.header,
        models=[items.model_item(total) for total in result.models],
        items=[items.node_item(node, with_devices) for node in result.nodes],
    )


def _device_items(result: DeviceList) -> list[items.DeviceItem]:
    return [items.device_item(device) for device in result.devices]


JOBS: View[JobList] = View(
    blocks=job_blocks,
    document=_job_document,
    csv=lambda result: item_columns(items.JobItem, [items.job_item(job) for job in result.jobs]),
    names=_job_names,
    nothing="No GPU jobs found",
    start_page=StartPage.JOBS,
)
JOB_DETAIL: View[JobList] = View(
    blocks=job_detail_blocks,
    document=partial(_job_document, with_instances=True),
    csv=_instance_csv,
    names=_job_names,
    start_page=StartPage.JOB,
)
JOB_PERIOD = replace(JOB_DETAIL, blocks=period_blocks, start_page=StartPage.JOB_PERIOD)
JOB_COMPARISON = replace(JOB_DETAIL, blocks=comparison_blocks, csv=JOBS.csv, start_page=None)
IDLE: View[IdleList] = View(
    blocks=idle_blocks,
    document=_idle_document,
    csv=_idle_csv,
    names=_job_names,
    nothing="No idle GPUs found",
    start_page=StartPage.IDLE,
)
NODES: View[NodeList] = View(
    blocks=node_blocks,
    document=_node_document,
    csv=lambda result: item_columns(items.NodeItem, [items.node_item(node) for node in result.nodes]),
    names=lambda result: (f"node/{node.name}" for node in result.nodes),
    nothing="No GPU nodes found",
    start_page=StartPage.NODES,
)
NODE_DETAIL = replace(
    NODES,
    blocks=node_detail_blocks,
    document=partial(_node_document, with_devices=True),
    start_page=StartPage.NODE_DEVICES,
)
DEVICES: View[DeviceList] = View(
    blocks=device_blocks,
    document=lambda result: build_document("DeviceList", result.header, items=_device_items(result)),
    csv=lambda result: item_columns(items.DeviceItem, _device_items(result)),
    names=lambda result: (f"{device.node}/{device.label}" for device in result.devices if device.index is not None),
    nothing="No GPUs found",
    formats={"pci-map": lambda result, streaming: to_json(pci_map(result.devices), one_line=streaming)},
    start_page=StartPage.DEVICES,
)
HOSTS = replace(DEVICES, blocks=host_blocks, start_page=StartPage.HOSTS)
