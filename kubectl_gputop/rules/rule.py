"""What a rule is, and the four things that it can say about a job, a GPU or a node."""

from collections.abc import Callable, Iterable
from enum import IntEnum

from msgspec import Struct

from kubectl_gputop.model.findings import Finding
from kubectl_gputop.model.samples import MetricNeeds
from kubectl_gputop.rules.context import RuleContext


class Fine(Struct, frozen=True, gc=False):
    """There is evidence that the subject is well. Missing samples are never such evidence."""

    subject: str


class CannotTell(Struct, frozen=True, gc=False):
    """The rule applies to the subject, but what it needs could not be seen."""

    subject: str
    reason: str
    ignored: frozenset[str] = frozenset()
    """The rules that the subject's `gputop/ignore` annotation names. For those, this does not apply."""


class NotApplicable(Struct, frozen=True, gc=False):
    """The rule says nothing about such a subject, as about a pod that is younger than its window."""

    subject: str
    reason: str
    unexported: bool = False
    """It would apply if the exporter had the metric. Whoever asks for this rule with `--only` must be told."""


Judgement = Fine | Finding | CannotTell | NotApplicable


class SampleUse(IntEnum):
    NONE = 0
    OPTIONAL = 1
    """It reads them, and has something to say without them."""
    REQUIRED = 2


class Rule(Struct, frozen=True, kw_only=True, eq=False):
    """A finding id, the function that judges each subject, and the data that this function needs."""

    id: str
    judge: Callable[[RuleContext], Iterable[Judgement]]
    """It may raise NotApplicableError if the rule fits no subject at all."""
    samples: SampleUse = SampleUse.NONE
    needs: MetricNeeds = MetricNeeds()
    reads_history: bool = False
    lasting: bool = False
    """Waiting does not clear its findings, so `check --wait` stops at the first."""
    advisory: bool = False
    """It only gives advice, and never changes the exit code of `check`."""
    explains: frozenset[str] = frozenset()
    """The rules whose findings on the same job are symptoms of this one's, and are hidden by it."""
