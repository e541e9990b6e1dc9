"""Every rule, in the order in which findings are shown."""

from kubectl_gputop.rules import cards, gate, idle, job_state, nodes, progress

RULES = (
    cards.XID,
    cards.MEMORY_ERROR,
    nodes.GPU_MISSING,
    nodes.NOT_READY,
    gate.LOW_DUTY,
    job_state.CRASH_LOOP,
    job_state.FINISHED_HOLDING,
    job_state.PARTIAL,
    job_state.PENDING,
    progress.HUNG,
    idle.IDLE,
    idle.PARTLY_IDLE,
    progress.STRAGGLER,
    cards.HOT,
    nodes.UNCLAIMED,
    nodes.METRICS_MISSING,
)
RULE_IDS = tuple(rule.id for rule in RULES)
