"""What `why` prints."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from kubectl_gputop.model.explanations import Blocker, Cause, Evidence, Explanation
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.units import DAY, duration, join_truncated
from kubectl_gputop.render import text
from kubectl_gputop.render.documents import build_document
from kubectl_gputop.render.items import Item, rounded, timestamp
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
        Column("IDLE", lambda row: Cell(duration(row.idle_seconds))),
    ]
    return Table(columns=columns, rows=blockers)


def _evidence_line(fact: Evidence, now: float) -> Cell:
    pattern = "%H:%M:%S" if fact.time and now - fact.time < DAY else "%Y-%m-%d %H:%M:%S"
    when = time.strftime(f"{pattern}Z", time.gmtime(fact.time)) if fact.time else None
    origin = " ".join(filter(None, (when, fact.source, fact.pod and f"of {fact.pod}")))
    return Cell(f"  {origin}: {fact.text}", Color.FAINT)


def explanation_blocks(explanation: Explanation, now: float, wide: bool) -> list[Block]:
    color = Color.GOOD if explanation.cause == Cause.NONE and not explanation.is_worrying else Color.STRONG
    evidence = explanation.evidence if wide else explanation.evidence[:_SHOWN_EVIDENCE]
    blocks: list[Block] = [Cell(explanation.summary, color), *(_evidence_line(fact, now) for fact in evidence)]
    if hidden := len(explanation.evidence) - len(evidence):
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


WHY: View["ExplainedJob"] = View(
    blocks=lambda result, wide: explanation_blocks(result.explanation, result.header.now, wide),
    document=lambda result: build_document("Explanation", result.header, items=_items(result)),
    csv=lambda result: item_columns(ExplanationItem, _items(result)),
    names=lambda result: [result.explanation.cause],
)
