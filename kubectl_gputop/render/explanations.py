"""What `why` prints."""

import re
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from kubectl_gputop.model.explanations import Blocker, Cause, Evidence, Explanation
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.units import join_truncated, utc_minute
from kubectl_gputop.render import text
from kubectl_gputop.render.documents import DocumentItem, build_document
from kubectl_gputop.render.items import Item, rounded, timestamp
from kubectl_gputop.render.markdown import report_heading, to_markdown
from kubectl_gputop.render.records import item_columns
from kubectl_gputop.render.tables import Block, Column, Table
from kubectl_gputop.render.text import Cell, Color, CommandCell
from kubectl_gputop.render.views import View
from kubectl_gputop.render.vitals import (
    ProgressItem,
    StackItem,
    VitalsItem,
    progress_item,
    stack_item,
    stack_lines,
    vitals_item,
    vitals_lines,
)

if TYPE_CHECKING:  # `check` prints explanations too, and should not wait for these imports.
    from kubectl_gputop.commands.why import ExplainedJob

_SHOWN_EVIDENCE = 6
# Our own remarks need no source, and the scheduler's are the same for all of a job's pods.
_ORIGINS = {"nodes": "", "finding": "", "scheduler": "The scheduler says: ", "autoscaler": "The autoscaler says: "}


class EvidenceItem(Item, kw_only=True):
    source: str
    pod: str | None
    time: str | None
    text: str

    def __str__(self) -> str:
        return self.text


class BlockerItem(Item, kw_only=True):
    namespace: str
    name: str
    kind: str
    owner: str | None
    node: str
    gpus: int
    idle_seconds: float | None

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class ExplanationItem(Item, kw_only=True):
    namespace: str
    name: str
    kind: str
    status: str
    cause: str
    summary: str
    pod: str | None
    node: str | None
    rank: int | None
    victims: list[str]
    next_steps: list[str]
    evidence: list[EvidenceItem]
    blockers: list[BlockerItem]
    vitals: VitalsItem | None
    progress: ProgressItem | None
    stacks: list[StackItem]


class ExplanationDocument(DocumentItem, kw_only=True):
    """From `why` and `wait`."""

    kind: Literal["Explanation"]
    items: list[ExplanationItem]


def blocker_item(blocker: Blocker) -> BlockerItem:
    job, idle_seconds = blocker.job, rounded(blocker.idle_seconds, 0)
    return BlockerItem.of(job, kind=job.kind.kind, node=blocker.node, gpus=blocker.gpus, idle_seconds=idle_seconds)


def explanation_item(job: Job, explanation: Explanation) -> ExplanationItem:
    return ExplanationItem.of(
        explanation,
        namespace=job.namespace,
        name=job.name,
        kind=job.kind.kind,
        status=job.status,
        victims=list(explanation.victims),
        next_steps=list(explanation.next_steps),
        evidence=[EvidenceItem.of(fact, time=timestamp(fact.time)) for fact in explanation.evidence],
        blockers=[blocker_item(blocker) for blocker in explanation.blockers],
        vitals=vitals_item(explanation.vitals) if explanation.vitals else None,
        progress=progress_item(explanation.progress) if explanation.progress else None,
        stacks=list(map(stack_item, explanation.stacks)),
    )


def _items(result: "ExplainedJob") -> list[ExplanationItem]:
    return [explanation_item(result.job, result.explanation)] if result.job else []


def _blocker_table(blockers: Sequence[Blocker]) -> Table[Blocker]:
    owner: Column[Blocker] = Column("OWNER", lambda row: text.optional(row.job.owner))
    columns: list[Column[Blocker]] = [
        Column("NAMESPACE", lambda row: Cell(row.job.namespace)),
        Column("NAME", lambda row: Cell(row.job.name)),
        owner.shown_if(any(blocker.job.owner for blocker in blockers)),
        Column("NODE", lambda row: Cell(row.node), priority=1),
        Column("GPUS", lambda row: Cell(str(row.gpus))),
        Column("IDLE-FOR", lambda row: Cell(row.job.idleness.length if row.job.idleness else text.NA)),
    ]
    return Table(columns=columns, rows=blockers)


def _evidence_line(facts: Sequence[Evidence]) -> Cell:
    """Write the first of some like facts, with its time and who gave it."""
    fact = facts[0]
    when = time.strftime("%m-%d %H:%M:%SZ ", time.gmtime(fact.time)) if fact.time else ""
    pods = join_truncated(dict.fromkeys(fact.pod for fact in facts if fact.pod), 1)
    origin = _ORIGINS.get(fact.source, f"{fact.source} of {pods}: " if pods else f"{fact.source}: ")
    return Cell(f"  {when}{origin}{fact.text}", Color.FAINT)


def _distinct_evidence(explanation: Explanation) -> list[list[Evidence]]:
    """Group the facts that say the same, and leave out those that the summary quotes."""
    groups: dict[tuple[str, bool, str], list[Evidence]] = defaultdict(list)
    for fact in explanation.evidence:
        # The ranks that only followed print one line, each with its own numbers.
        is_echo = fact.source == "log" and fact.pod != explanation.pod
        is_first = fact.source == "status" and fact.pod == explanation.pod
        if fact.source == "log" or fact.text.rstrip(".") not in explanation.summary:
            groups[fact.source, is_first, re.sub(r"\d+", "", fact.text) if is_echo else fact.text].append(fact)
    return list(groups.values())


def explanation_blocks(explanation: Explanation, wide: bool) -> list[Block]:
    color = Color.GOOD if explanation.cause == Cause.NONE and not explanation.is_worrying else Color.STRONG
    evidence = [[fact] for fact in explanation.evidence] if wide else _distinct_evidence(explanation)
    shown = evidence if wide else evidence[:_SHOWN_EVIDENCE]
    blocks: list[Block] = [Cell(explanation.summary, color), *map(_evidence_line, shown)]
    if hidden := len(evidence) - len(shown):
        blocks.append(Cell(f"  {hidden} more with -o wide.", Color.FAINT))
    if explanation.vitals:
        blocks += vitals_lines(explanation.vitals, explanation.progress)
    if explanation.stacks:
        blocks += [Cell(""), *stack_lines(explanation.stacks, wide)]
    if explanation.victims:
        blocks.append(Cell(f"Failed after it: {join_truncated(explanation.victims, 1000 if wide else 5)}."))
    if explanation.blockers:
        blocks += [Cell("It would fit if these idle jobs gave up their GPUs:"), _blocker_table(explanation.blockers)]
    return blocks + [CommandCell(f"Next: {step}") for step in explanation.next_steps]


def _markdown(result: "ExplainedJob", streaming: bool) -> str:
    title = (
        f"{f'{result.job.kind.kind} {result.job.path}' if result.job else 'A job'} in {text.clusters(result.header)}"
    )
    heading = report_heading(f"{title}, at {utc_minute(result.header.now)} UTC", result.header)
    return to_markdown([*heading, *explanation_blocks(result.explanation, wide=False)])


WHY: View["ExplainedJob"] = View(
    blocks=lambda result, wide: explanation_blocks(result.explanation, wide),
    document=lambda result: build_document(ExplanationDocument, result.header, items=_items(result)),
    csv=lambda result: item_columns(ExplanationItem, _items(result)),
    names=lambda result: [result.explanation.cause],
    formats={"markdown": _markdown},
)
