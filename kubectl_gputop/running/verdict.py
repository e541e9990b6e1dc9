"""Says in one sentence how a job without a finding is doing."""

from typing import NamedTuple

from kubectl_gputop.model.devices import IDLE_PERCENT, RECENT_SECONDS
from kubectl_gputop.model.units import MINUTE, duration, pluralize
from kubectl_gputop.model.vitals import STILL_SECONDS, Vitals

_MIN_WINDOW_SECONDS = 2 * MINUTE
_STALLED_PERCENT = 15
_BUSY_PERCENT = 80
_LIGHT_PERCENT = 40
_SLOWDOWN = 3


class Verdict(NamedTuple):
    sentence: str
    is_worrying: bool


def setback(vitals: Vitals) -> str | None:
    """Return the sentence for a job whose GPUs have stopped or slowed, for less time than any rule needs."""
    # A job that pauses most of the time is only in one more pause.
    is_usual = vitals.still_seconds < vitals.window_seconds / 3 and (vitals.stalled_percent or 0) > 75
    if vitals.still_seconds < STILL_SECONDS or is_usual:
        recent, earlier = vitals.recent_duty_percent, vitals.earlier_duty_percent or 0
        if recent is not None and earlier >= max(_LIGHT_PERCENT, _SLOWDOWN * recent):
            return f"Slowed down: {recent:.0f}% duty over the last {duration(RECENT_SECONDS)}, after {earlier:.0f}%."
        if vitals.unused_gpus < vitals.stopped_gpus and not is_usual:
            return f"{vitals.stopped_gpus} of its {vitals.gpus} GPUs stopped {duration(STILL_SECONDS)} ago or more."
        return None
    gpus = "Its GPU has" if vitals.gpus == 1 else f"Its {vitals.gpus} GPUs have"
    length = duration(min(vitals.still_seconds, vitals.window_seconds))
    if vitals.is_spinning:
        return f"{gpus} only waited for each other for the last {length}, in a checkpoint or a hang."
    if vitals.unused_gpus == vitals.gpus:
        return f"{gpus} shown no work in the last {length}: it is loading, works on the CPU, or is stuck."
    return f"{gpus} been idle for the last {length}, after working: it is saving, works on the CPU, or is stuck."


def verdict_of(vitals: Vitals) -> Verdict:
    duty, stalled, gpus = vitals.mean_duty_percent or 0, vitals.stalled_percent or 0, pluralize(vitals.gpus, "GPU")
    if vitals.window_seconds < _MIN_WINDOW_SECONDS:
        sentence = f"Running on {gpus} at {duty:.0f}% duty just now, with too little history to say how well."
        return Verdict(sentence, is_worrying=True)
    if stopped := setback(vitals):
        return Verdict(stopped, is_worrying=True)
    mean = f"{duty:.0f}% duty over the last {duration(vitals.window_seconds)}"
    if duty <= IDLE_PERCENT or vitals.unused_gpus == vitals.gpus:
        return Verdict(f"Hardly working: {gpus} at {mean}.", is_worrying=True)
    if vitals.unused_gpus:
        return Verdict(f"Working on only {vitals.gpus - vitals.unused_gpus} of its {gpus}: {mean}.", is_worrying=True)
    if duty < _LIGHT_PERCENT:
        return Verdict(f"Working lightly: {gpus} at {mean}.", is_worrying=True)
    if stalled >= _STALLED_PERCENT:
        return Verdict(f"Working, but stalled for {stalled:.0f}% of the time: {gpus} at {mean}.", is_worrying=True)
    how = "Working steadily" if duty >= _BUSY_PERCENT else "Working, with room to spare"
    return Verdict(f"{how}: {gpus} at {mean}.", is_worrying=False)
