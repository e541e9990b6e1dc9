"""Generates the JSON Schema of all documents from their types. `make schema` writes it to `schema.json`."""

import json
import re

import msgspec

from kubectl_gputop.render import checks, devices, doctor, events, explanations, fit, groups, jobs, nodes, usage

_DOCUMENT_TYPES = (
    jobs.JobListDocument,
    groups.GroupListDocument,
    nodes.NodeListDocument,
    devices.DeviceListDocument,
    checks.FindingListDocument,
    explanations.ExplanationDocument,
    fit.FitReportDocument,
    usage.UsageListDocument,
    events.EventListDocument,
    events.IncidentListDocument,
    doctor.DoctorReportDocument,
)


def schema_text() -> str:
    references, definitions = msgspec.json.schema_components(_DOCUMENT_TYPES)
    for definition in definitions.values():
        del definition["title"]
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "The documents of kubectl gputop -o json",
        "description": "An unknown value is null. Times are RFC 3339, in UTC. Later releases may add keys.",
        "oneOf": references,
        "$defs": definitions,
    }
    # `_NodeItem` is `Node` to a reader of the JSON.
    return re.sub(r'(?<=["/])_?([A-Z]\w+)Item"', r'\1"', json.dumps(schema, indent=2)) + "\n"


if __name__ == "__main__":
    print(schema_text(), end="")
