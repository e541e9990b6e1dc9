"""`usage` as Markdown and as HTML, and the demo's week."""

import html
import re
import time

import pytest
from markdown_it import MarkdownIt

from kubectl_gputop.commands.usage import UsageQuery, report_usage
from kubectl_gputop.demo.ledger import demo_ledger
from kubectl_gputop.model.ledger import Basis, Bucket, Hours, Ledger, LedgerQuery, PodRecord, total_hours
from kubectl_gputop.model.results import Header
from kubectl_gputop.model.units import DAY, HOUR
from kubectl_gputop.model.warnings import ReportWarning, WarningCode
from kubectl_gputop.render.markdown import escape, to_markdown
from kubectl_gputop.render.tables import Column, Table
from kubectl_gputop.render.text import Cell, printable
from kubectl_gputop.render.usage import USAGE
from kubectl_gputop.render.usage_page import build_chart

START = 20_000 * DAY
END = START + 10 * HOUR
HOSTILE = [
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    "a|b\\|c\\",
    "![x](https://example.com/x) `@all` **b** _c_ ~~d~~ &amp;",
    "line\n# heading\x1b[2J\u202e",
    "1. item",
    "---",
    "> {{ 7 * 7 }}",
]


def pod(name, gpus=2, sampled=1.0):
    held = 10 * gpus
    hours = Hours(held=held, sampled=held * sampled, busy=held * sampled / 2, idle=held * sampled / 4)
    return PodRecord(
        namespace="nlp",
        name=name,
        owners=(),
        labels={"owner": name},
        first_at=START,
        last_at=END,
        hours=hours,
        buckets=(Bucket(START, END, hours.held, hours.sampled, hours.busy),),
    )


def report(*pods, covered_from=START, **ledger):
    ledger = Ledger(basis=Basis.EXPORTER, covered_from=covered_from, pods=pods, **ledger)
    return report_usage(ledger, None, Header(now=END), UsageQuery(start=START, end=END, with_timeline=True))


def chart(*pods, **ledger):
    return build_chart(report(*pods, **ledger), lambda row: row.name)


def tags(page):
    return re.findall(r"<(\w+)", page)


@pytest.mark.parametrize("text", HOSTILE)
def test_markdown_shows_outside_text_as_it_is(text):
    table = Table(columns=[Column(id="name", header="NAME", cell=Cell)], rows=[text])
    page = MarkdownIt().enable(["table", "strikethrough"]).render(to_markdown([Cell(text), table]))
    page = re.sub("</?code>", "", page)
    assert tags(page) == ["p", "table", "thead", "tr", "th", "tbody", "tr", "td"]
    assert [html.unescape(shown) for shown in re.findall("<(?:p|td)>(.*)</", page)] == [printable(text)] * 2


@pytest.mark.parametrize("word", ["@org/team", "#12", "https://example.com", "www.example.com", ":fire:"])
def test_markdown_mentions_and_links_nothing(word):
    assert escape(f"see {word} at 10:30:00") == f"see `{word}` at 10:30:00"


@pytest.mark.parametrize("text", HOSTILE)
def test_outside_text_adds_no_element_to_the_page(text):
    page, plain = (
        USAGE.formats["html"](report(pod(name), warnings=(ReportWarning(WarningCode.INPUT, name),)), False)
        for name in (text, "plain")
    )
    assert tags(page) == tags(plain)
    assert html.unescape(page) == html.unescape(plain).replace("plain", printable(text))


def test_the_page_draws_its_totals_and_chart_and_loads_nothing():
    page = USAGE.formats["html"](report(pod("llama")), False)
    assert "<b>20.0</b>" in page
    assert f'd="{chart(pod("llama")).layers[0].held}"' in page
    assert not re.search(r"<script|<link|src=|href=|@import|url\((?!#)", page)


@pytest.mark.parametrize("output", ["html", "markdown"])
def test_an_empty_report_says_so(output):
    assert "No pod held a GPU" in USAGE.formats[output](report(), False)


@pytest.mark.parametrize("output", ["html", "markdown"])
def test_a_partial_report_says_what_is_unknown(output):
    partial = report(pod("llama", sampled=0), covered_from=START + HOUR, missing=((END - HOUR, END),))
    page = USAGE.formats[output](partial, False)
    assert "could not be read: 2024-10-04 09:00 to 2024-10-04 10:00" in page
    assert "Covers 2024-10-04 01:00" in page
    assert "N/A" in page


def test_the_chart_stacks_mean_gpus():
    upper = chart(pod("large", 3), pod("small", 1)).layers[1]
    assert upper.held == "M0,0.0 900,0.0 900,42.5 0,42.5Z"
    assert upper.busy == "M0,85.0 900,85.0 900,106.2 0,106.2Z"


@pytest.mark.parametrize(("count", "last"), [(7, "job6"), (9, "other (2)")])
def test_the_smallest_groups_are_drawn_as_one(count, last):
    assert chart(*(pod(f"job{index}") for index in range(count))).layers[-1].name == last


def test_the_chart_marks_unsampled_and_missing_time():
    whole = chart(pod("llama"))
    partial = chart(pod("llama", sampled=0), covered_from=START + HOUR, missing=((END - 2 * HOUR, END),))
    assert (whole.unsampled, whole.unknown_areas) == (None, [])
    assert (partial.unsampled, partial.unknown_areas) == (partial.layers[0].held, [(0, 90), (720, 180)])


def demo_hours(namespace, days, **query):
    now = time.time()
    ledger = demo_ledger(
        LedgerQuery(start=now - days * DAY, end=now, namespace=namespace, with_timeline=True, **query), now
    )
    return total_hours(record.hours for record in ledger.pods)


def test_the_demo_holds_its_gpus_through_a_rollout_and_an_outage():
    hours = demo_hours("serving", 7)
    assert (hours.held, hours.sampled) == pytest.approx((6 * 168, 6 * 162), abs=3)


def test_the_demo_honors_the_period_and_the_threshold():
    assert demo_hours("alice", 2).idle == pytest.approx(4 * 31, abs=3)
    assert demo_hours("alice", 2, idle_below_percent=70).idle == pytest.approx(4 * 48)
