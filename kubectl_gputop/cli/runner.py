"""Runs a command's question on the cluster: once, frame after frame, or until its answer is final."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any, Generic

import click

from kubectl_gputop.cli.options import ClusterOptions
from kubectl_gputop.cli.output import Printer
from kubectl_gputop.cli.session import Session
from kubectl_gputop.collect.collector import Collector
from kubectl_gputop.live.question import Question
from kubectl_gputop.model.errors import NotFoundError
from kubectl_gputop.model.results import R
from kubectl_gputop.model.units import duration
from kubectl_gputop.render.text import printable
from kubectl_gputop.render.views import View
from kubectl_gputop.rules.context import RuleOptions


class Runner(Generic[R]):
    """Collects what a question and its view need, and prints the answer."""

    def __init__(self, options: ClusterOptions, view: View[R]) -> None:
        self.session, self.printer = Session(options), Printer(view, options)
        self._refresh, self._shown_metrics = options.refresh, view.needs(options.output)
        if self.printer.interactive:
            from kubectl_gputop.cli.live_views import SCREEN_METRICS

            self._shown_metrics = SCREEN_METRICS

    def run(
        self,
        question: Question[R],
        *,
        instance: str | None = None,
        idleness: RuleOptions | None = None,
        record: Callable[[R], R] | None = None,
    ) -> R | None:
        """Print the answer and return it. With `--refresh`, show it until the user quits, and return None.

        The live screen opens on `instance`, and finds idle jobs by `idleness`. Each answer passes through `record`.
        """
        if not self._refresh:
            return self.once(question.then(record) if record else question)
        from kubectl_gputop.live.frames import LiveView

        with self._collector(question, watch=True) as collector:
            view = LiveView[Any](collector, question)
            if record:  # The keys stay off, since another view would leave a gap in the record.
                self.printer.follow(lambda focus: record(view.frame(focus)))
            elif self.printer.interactive:
                from kubectl_gputop.cli.screen import ClusterNavigator

                navigator = ClusterNavigator(self.session, view, question.request.selection, idleness or RuleOptions())
                self.printer.follow(view.frame, instance, navigator)
            else:
                self.printer.follow(view.frame)
        return None

    def once(self, question: Question[R]) -> R:
        with self._collector(question, watch=False) as collector:
            return self.printer.once(lambda: question.answer(collector.snapshot(), collector))

    def wait(
        self,
        question: Question[R],
        is_final: Callable[[R], bool],
        seconds: float,
        describe: Callable[[R], str],
        complete: Callable[[R], R],
    ) -> R:
        """Print and return the final answer. Meanwhile report each change on stderr, in lines that suit a CI log."""
        from kubectl_gputop.live.wait import wait_for_answer

        started, last_line = time.monotonic(), ""

        def report(progress: R | NotFoundError) -> None:
            nonlocal last_line
            line = str(progress) if isinstance(progress, NotFoundError) else describe(progress)
            if line != last_line:
                click.echo(printable(f"waiting ({duration(time.monotonic() - started)}): {line}"), err=True)
            last_line = line

        with self._collector(question, watch=True) as collector:
            result = wait_for_answer(collector, question, is_final, seconds, report)
        self.printer.show(result := complete(result))
        return result

    @contextlib.contextmanager
    def _collector(self, question: Question[R], watch: bool) -> Iterator[Collector]:
        try:
            with self.session.collector(question.showing(self._shown_metrics).request, watch) as collector:
                yield collector
        finally:
            self.session.end_watches()
