"""The manual's examples and links hold."""

import re
import shlex

import pytest

from kubectl_gputop.render.schema import schema_text
from kubectl_gputop.rules.catalog import RULE_IDS
from tests.support import ROOT

PAGES = {page: page.read_text() for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
# A command, and in a console block what it prints.
EXAMPLE = re.compile(r"^(?:\$ kubectl gputop (.*--demo.*)\n((?s:.*?))```|kubectl gputop (.*--demo))", re.MULTILINE)
EXAMPLES = [(shown or plain, output) for text in PAGES.values() for shown, output, plain in EXAMPLE.findall(text)]


def wording(text):
    """Leave out what changes with the clock, and where the lines break."""
    return " ".join(re.sub(r"\d[\d,.]*", "0", text).split())


@pytest.mark.parametrize(("command", "output"), EXAMPLES, ids=[command for command, _ in EXAMPLES])
def test_a_demo_example_prints_what_the_manual_shows(terminal, command, output):
    printed = wording(" ".join(terminal(" ".join(shlex.split(command)))))
    assert printed
    for excerpt in output.split("…\n"):
        assert wording(excerpt) in printed


def test_no_demo_example_escapes_that_test():
    commands = [re.findall(r"^(?:\$ )?\S*kubectl.gputop .*--demo", text, re.MULTILINE) for text in PAGES.values()]
    assert sum(map(len, commands)) == len(EXAMPLES) > 10


def anchors(page):
    headings = re.findall(r"^#+ (.*)", PAGES[page], re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    for page, text in PAGES.items():
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
            target = (page.parent / path).resolve() if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page.name, path, anchor)


def test_every_rule_is_described():
    assert [rule for rule in RULE_IDS if f"**`{rule}`**" not in PAGES[ROOT / "docs" / "findings.md"]] == []


def test_the_shipped_schema_is_that_of_the_output_types():
    assert (ROOT / "kubectl_gputop" / "schema.json").read_text() == schema_text(), "run `make schema`"
