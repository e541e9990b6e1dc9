"""What each command prints, in each format."""

from collections.abc import Callable, Iterable

from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.model.devices import Device
from kubectl_gputop.model.jobs import GroupKind, Idleness, Job
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.reports import Report
from kubectl_gputop.render import documents
from kubectl_gputop.render.devices import device_blocks, host_blocks
from kubectl_gputop.render.documents import Document, device_item, envelope, flatten, job_item, job_totals
from kubectl_gputop.render.history import idle_blocks, period_blocks
from kubectl_gputop.render.jobs import detail_blocks, instance_rows, job_blocks
from kubectl_gputop.render.nodes import node_blocks, node_detail_blocks
from kubectl_gputop.render.tables import Block, Style, format_blocks
from kubectl_gputop.render.text import printable


class View(Struct, frozen=True):
    blocks: Callable[[Report, bool], list[Block]]
    document: Callable[[Report], Document]
    names: Callable[[Report], Iterable[str]]
    blank: Callable[[], Document]
    """An item without values, which gives an empty CSV its header."""
    nothing: str = ""
    """Said on stderr in place of an empty table."""
    records: Callable[[Report], list[Document]] | None = None
    """CSV records, where they are not the document's items."""
    formats: dict[str, Callable[[Report, bool], str]] = {}
    """Its own formats, given the report and whether it is one of a stream."""


def render(view: View, report: Report, output: str | None, style: Style, streaming: bool = False) -> str:
    if output in view.formats:
        return view.formats[output or ""](report, streaming)
    if output == "json":
        return documents.to_json(view.document(report), one_line=streaming)
    if output == "yaml":
        return ("---\n" if streaming else "") + documents.to_yaml(view.document(report))
    if output == "name":
        return "".join(f"{printable(name)}\n" for name in view.names(report))
    if output == "csv":
        items = view.records(report) if view.records else view.document(report)["items"]
        stamp = {"generatedAt": documents.timestamp(report.now)} if streaming else {}
        records = [stamp | flatten(item) for item in items]
        header = list({key: None for record in records or [stamp | flatten(view.blank())] for key in record})
        rows = [[record.get(key) for key in header] for record in records]
        return documents.csv_lines([header, *rows] if style.headers else rows)
    return format_blocks(view.blocks(report, style.wide), style)


def blank_job() -> Document:
    return job_item(Job("", "", GroupKind("", "")))


def _instance_records(report: Report) -> list[Document]:
    records = []
    for job in report.jobs:
        for instance, device in instance_rows(job.instances):
            own = documents.instance_item(instance)
            measured = {
                key: value for key, value in device_item(device).items() if key not in ("node", "holders", "free")
            }
            del own["devices"]
            records.append(
                {"namespace": job.namespace, "job": job.name, "instance": own.pop("name"), **own, **measured}
            )
    return records


def _job_list(report: Report, with_instances: bool = False) -> Document:
    items = [job_item(job, with_instances) for job in report.jobs]
    departed = [documents.departure_item(departure) for departure in report.departed]
    return envelope("JobList", report, items, totals=job_totals(report)) | ({"departed": departed} if departed else {})


JOBS = View(
    job_blocks,
    _job_list,
    lambda report: (job.full_name for job in report.jobs),
    blank_job,
    "No GPU jobs found",
)
JOB_DETAIL = View(
    detail_blocks,
    lambda report: _job_list(report, with_instances=True),
    JOBS.names,
    lambda: {"namespace": None, "job": None, "instance": None, **device_item(Device())},
    records=_instance_records,
)

JOB_PERIOD = replace(JOB_DETAIL, blocks=period_blocks)
IDLE = replace(
    JOBS,
    blocks=idle_blocks,
    document=lambda report: JOBS.document(report) | {"unknown": [job_item(job) for job in report.unknown_jobs]},
    blank=lambda: job_item(Job("", "", GroupKind("", ""), idleness=Idleness(0, 0, 0, 0, False, None))),
    nothing="No idle GPUs found",
)


def _node_list(report: Report, with_devices: bool = False) -> Document:
    items = [documents.node_item(node, with_devices) for node in report.nodes]
    return envelope("NodeList", report, items, models=[documents.model_item(total) for total in report.models])


NODES = View(
    node_blocks,
    _node_list,
    lambda report: (f"node/{node.name}" for node in report.nodes),
    lambda: documents.node_item(Node("")),
    "No GPU nodes found",
)
NODE_DETAIL = replace(
    NODES,
    blocks=node_detail_blocks,
    document=lambda report: _node_list(report, with_devices=True),
    records=lambda report: [documents.node_item(node) for node in report.nodes],
)
DEVICES = View(
    device_blocks,
    lambda report: envelope("DeviceList", report, [device_item(device) for device in report.devices]),
    lambda report: (f"{device.node}/{device.label}" for device in report.devices if device.index is not None),
    lambda: device_item(Device()),
    "No GPUs found",
    formats={"pci-map": lambda report, streaming: documents.to_json(documents.pci_map(report.devices), streaming)},
)
HOSTS = replace(DEVICES, blocks=host_blocks)
