import csv
import io
from xml.etree import ElementTree

import yaml

from lab.terminal import terminal
from tests.support import HOUR, XID, custom, gpu, node, pod, until

TEXT = '=cmd|"q" \\ [bold red]x[/] <a>&amp;\x1b[2J\x1b]0;t\x07\x9b\u202e\r\nnext {a="b"}'


def test_text_from_outside_stays_text_in_every_output_and_query(api, store, gputop):
    owner = custom("example.org/v1", "Experiment", "a/x")
    owner["metadata"]["name"] = TEXT.replace(
        "/", ""
    )  # Only the reference exists, and a reference's name is not validated.
    api.create(node(gpus=1), pod("a/hel.d", 1, owner=owner), pod("a/stuck", 1, None, unschedulable=TEXT))
    store.publish(
        gpu("a/hel.d", duty=0, modelName=TEXT, UUID=TEXT, extra={XID: until(300, 0, 79)}), history=HOUR, step=60
    )

    held = gputop.json("job -n a", TEXT.replace("/", "")).items[0]
    assert (held["name"], held["instances"][0]["devices"][0]["model"]) == (TEXT.replace("/", ""), TEXT)
    assert [finding["id"] for finding in held["findings"]] == ["gpu-xid", "job-idle"]
    assert yaml.safe_load(gputop("job stuck -n a -o yaml").out)["items"][0]["reason"] == TEXT
    rows = list(csv.DictReader(io.StringIO(gputop("-A -o csv").out)))
    assert len(rows) == 2 and rows[0]["name"].startswith("'=cmd")
    assert (
        "[bold red]x[] <a>&amp;"
        in ElementTree.fromstring(gputop("check -A -o junit", code=1).out).find(".//failure").text
    )
    for line in ("-A", "-A -o name", "device -o wide", "device -o pci-map", "idle -A", "check -A", "job stuck -n a"):
        result = gputop(line, code=None)
        assert (result.out + result.err).replace("\n", "").isprintable() and "\nnext" not in result.out, line
    with terminal(gputop.command("-A --refresh"), gputop.environment({}), 400, 24) as screen:
        screen.expect("[bold red]x[/]")  # In the NOTE of the pod that is stuck.
        assert b"\x1b]0;t" not in screen.output
