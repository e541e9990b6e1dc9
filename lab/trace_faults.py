"""Splices faults into the last minutes of healthy recorded runs, and degrades runs as a poorer exporter would."""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from lab.traces import Row, Run

_FAULT_MINUTES = 12
# What each model was measured to draw while it waits in a collective. The first name that fits counts.
_SPIN_WATTS = {"H100 NVL": 103, "H100": 126, "H200": 126, "A100-SXM": 90, "A100": 118, "A6000": 91}
_SPIN_SHARE_OF_LIMIT = 0.3


@dataclass(frozen=True, kw_only=True)
class Splicer:
    """One way to write faults into a run. The faulty GPU is the run's last one."""

    seed: int = 0
    jitter: float = 0.02
    """How far power and clocks stray, as a share of their value."""
    samples: Literal["averaged", "alternating", "random"] = "averaged"
    """Whether a sample of a GPU that spins for part of the time is a mean, or shows either work or spin."""

    def hang(self, run: Run) -> Run:
        return self._splice(run, lambda row: self._spin(run, row))

    def hang_from_the_start(self, run: Run) -> Run:
        start = replace(run, rows=tuple(row for row in run.rows if row.seconds <= 15 * 60))
        return start.splice(lambda row: self._spin(run, row))

    def lost_rank(self, run: Run) -> Run:
        def change(row: Row) -> Row:
            spinning = self._spin(run, row)
            return replace(spinning, duty=0, power_w=0.7 * _spin_watts(run)) if row.gpu == faulty else spinning

        faulty = run.gpus[-1]
        return self._splice(run, change, minutes=22)

    def throttle(self, run: Run, share: float) -> Run:
        """One GPU's clock falls to `share`, and all GPUs work for that share of the time and spin for the rest."""

        def change(row: Row) -> Row:
            slowed = self._spin_partly(run, row, share)
            if row.gpu != faulty:
                return slowed
            clock = row.sm_clock_mhz and row.sm_clock_mhz * share * self._noise(run, row)
            return replace(slowed, sm_clock_mhz=clock)

        faulty = run.gpus[-1]
        return self._splice(run, change)

    def slow_rank(self, run: Run, duty_share: float) -> Run:
        """One GPU keeps this share of its duty, and the others spin for half of the time."""

        def change(row: Row) -> Row:
            if row.gpu == faulty:
                return replace(row, duty=row.duty and row.duty * duty_share)
            return self._spin_partly(run, row, 0.5)

        faulty = run.gpus[-1]
        return self._splice(run, change)

    def _splice(self, run: Run, change: Callable[[Row], Row], minutes: float = _FAULT_MINUTES) -> Run:
        return run.splice(change, start=run.minutes - minutes)

    def _random(self, *key: object) -> float:
        return random.Random(repr((self.seed, *key))).random()

    def _noise(self, run: Run, row: Row) -> float:
        return 1 + self.jitter * (2 * self._random(run.name, row.seconds, row.gpu) - 1)

    def _spin(self, run: Run, row: Row) -> Row:
        return replace(row, duty=100, mem_util=0, power_w=_spin_watts(run) * self._noise(run, row))

    def _spin_partly(self, run: Run, row: Row, working_share: float) -> Row:
        spinning = self._spin(run, row)
        if self.samples == "alternating":
            return spinning if int(row.seconds // 30) % round(1 / working_share) else row
        if self.samples == "random":
            return row if self._random("phase", run.name, row.seconds, row.gpu) < working_share else spinning
        means = {
            column: working_share * value + (1 - working_share) * getattr(spinning, column)
            for column in ("duty", "mem_util", "power_w")
            if (value := getattr(row, column)) is not None
        }
        return replace(row, **means)


def _spin_watts(run: Run) -> float:
    estimate = _SPIN_SHARE_OF_LIMIT * (run.rows[0].power_limit_w or 300)
    return next((watts for name, watts in _SPIN_WATTS.items() if name in run.model), estimate)


def scraped_every_minute(run: Run) -> Run:
    """Keep the rows that lie a whole number of minutes before the last one."""
    return replace(run, rows=tuple(row for row in run.rows if (run.rows[-1].seconds - row.seconds) % 60 < 30))


def without_memory_activity(run: Run) -> Run:
    return run.splice(lambda row: replace(row, mem_util=None))
