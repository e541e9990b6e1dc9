"""Every rule, in the order in which findings are shown."""

from kubectl_gputop.rules import (
    coverage,
    gate,
    hang,
    idle,
    job_state,
    memory,
    node_health,
    nodes,
    starting,
    straggler,
    temperature,
    throttling,
    underused,
    xid,
)

RULES = (
    xid.XID,
    memory.MEMORY_ERROR,
    node_health.UNHEALTHY,
    nodes.GPU_MISSING,
    nodes.NOT_READY,
    job_state.FAILED,
    gate.LOW_DUTY,
    job_state.CRASH_LOOP,
    job_state.RESTARTING,
    starting.NOT_STARTING,
    job_state.FINISHED_HOLDING,
    job_state.PARTIAL,
    job_state.PENDING,
    hang.HUNG,
    idle.IDLE,
    idle.PARTLY_IDLE,
    throttling.THROTTLED,
    straggler.STRAGGLER,
    temperature.HOT,
    node_health.SUSPECT,
    node_health.MAINTENANCE,
    nodes.UNCLAIMED,
    coverage.METRICS_MISSING,
    underused.UNDERUSED,
)
HARDWARE_RULES = (
    xid.XID,
    memory.MEMORY_ERROR,
    node_health.UNHEALTHY,
    nodes.GPU_MISSING,
    nodes.NOT_READY,
    throttling.THROTTLED,
    temperature.HOT,
    node_health.SUSPECT,
    node_health.MAINTENANCE,
    nodes.UNCLAIMED,
)
"""The rules on nodes and cards, whose findings `node` and `device` show."""
RULE_IDS = tuple(rule.id for rule in RULES)
