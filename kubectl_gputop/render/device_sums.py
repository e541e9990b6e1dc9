"""The columns that sum up several devices. Jobs, instances and nodes share them, and some suit one device too."""

from kubectl_gputop.model.devices import Device, Metric
from kubectl_gputop.model.jobs import Usage
from kubectl_gputop.model.samples import MetricNeeds
from kubectl_gputop.render import text
from kubectl_gputop.render.tables import Column

DUTY: Column[Usage] = Column("DUTY", text.mean_duty, sort_key=lambda usage: (usage.duty_percent,))
RECENT_DUTY: Column[Usage | Device] = Column(
    "AVG-10M",
    lambda usage: text.recent_duty(usage.recent_duty_percent),
    sort_key=lambda usage: (usage.recent_duty_percent,),
    priority=1,
    is_relevant=lambda usage: usage.recent_duty_percent is not None,
    needs=MetricNeeds(recent_duty=True),
)
MEMORY: Column[Usage] = Column(
    "MEMORY%", text.memory_percent, id="memory", sort_key=lambda usage: (usage.memory_percent,)
)
POWER: Column[Usage | Device] = Column(
    "POWER",
    lambda usage: text.known(usage.power_watts, "W"),
    sort_key=lambda usage: (usage.power_watts,),
    needs=MetricNeeds(latest=frozenset({Metric.POWER})),
)
