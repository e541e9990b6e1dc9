"""Runs a command's question on one cluster or several: once, frame after frame, or until its answer is final."""

import contextlib
import time
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, Generic

import click

from kubectl_gputop.cli.options import ClusterOptions
from kubectl_gputop.cli.output import Printer
from kubectl_gputop.cli.session import Session
from kubectl_gputop.cli.terminal import spinner, start_logging
from kubectl_gputop.collect.collector import Collector
from kubectl_gputop.live.question import Question
from kubectl_gputop.model.errors import GputopError
from kubectl_gputop.model.results import R
from kubectl_gputop.model.units import duration
from kubectl_gputop.render.text import in_context, printable
from kubectl_gputop.render.views import View
from kubectl_gputop.rules.context import RuleOptions

if TYPE_CHECKING:
    from kubectl_gputop.live.frames import LiveView
    from kubectl_gputop.live.wait import Wait

Ask = Callable[[Session], Question[R]]
"""Makes the question for one cluster, whose context has a namespace and settings of its own."""


class Runner(Generic[R]):
    """Collects what a question and its view need, and prints the answer after it has passed through `finish`."""

    def __init__(
        self, options: ClusterOptions, view: View[R], finish: Callable[[R], R] = lambda result: result
    ) -> None:
        self.printer, self._finish, self._options = Printer(view, options), finish, options
        start_logging(options)
        self._shown_metrics = view.needs(options.output)
        if self.printer.interactive:
            from kubectl_gputop.cli.live_views import SCREEN_METRICS

            self._shown_metrics = SCREEN_METRICS
        if options.contexts:
            from kubectl_gputop.cli.contexts import context_sessions

            self.sessions = context_sessions(options)
        else:
            self.sessions = {"": Session(options)}
        self.first_session = next(iter(self.sessions.values()))

    def on_each(self, work: Callable[[Session], R]) -> Callable[[], R]:
        """Log in, and return a function that does the work on each cluster and merges the results."""
        if not self._options.contexts:
            _ = self.first_session.client
            return lambda: self._finish(work(self.first_session))
        from kubectl_gputop.cli.contexts import Fleet
        from kubectl_gputop.merging.results import merge

        fleet = Fleet(self.sessions, work)
        return lambda: self._finish(merge(fleet.ask()))

    def answer(self, session: Session, question: Question[R]) -> R:
        with self._collector(session, question, watch=False) as collector:
            return question.answer(collector.snapshot(), collector)

    def once(self, ask: Ask[R]) -> R:
        return self.printer.once(self.on_each(lambda session: self.answer(session, ask(session))))

    def run(
        self, ask: Ask[R], instance: str | None = None, idleness: RuleOptions | None = None, has_keys: bool = True
    ) -> R | None:
        """Print the answer and return it. With `--refresh`, show it until the user quits, and return None.

        The live screen opens on `instance`, and finds idle jobs by `idleness`. Without keys, it stays on its view.
        """
        if not self._options.refresh:
            return self.once(ask)
        from kubectl_gputop.live.frames import LiveView

        @cache
        def view_of(session: Session) -> LiveView[Any]:
            question = ask(session)
            collector = self._collector(session, question, watch=True)
            collector.inventory.start()
            return LiveView[Any](collector, question)

        with contextlib.ExitStack() as watches:
            for session in self.sessions.values():
                watches.callback(session.end_watches)
            if self.printer.interactive:
                self._browse(view_of, instance, (idleness or RuleOptions()) if has_keys else None)
            else:
                next_frame = self.on_each(lambda session: view_of(session).frame())
                self.printer.follow(lambda focus: next_frame())
        return None

    def _browse(
        self, view_of: Callable[[Session], "LiveView[Any]"], instance: str | None, idleness: RuleOptions | None
    ) -> None:
        """Open the live screen on the first cluster that answers. Its keys lead to the others."""
        from kubectl_gputop.cli.screen import ClusterNavigator

        name, *others = self.sessions
        if others:
            from kubectl_gputop.cli.contexts import Fleet

            fleet = Fleet(self.sessions, lambda session: view_of(session).frame())
            with spinner("Waiting for the clusters"):
                name = next(iter(fleet.ask().results))
        view = view_of(self.sessions[name])
        navigator = ClusterNavigator(self.sessions, name, view, view.selection, idleness) if idleness else None
        self.printer.follow(lambda focus: self._finish(view.frame(focus)), instance, navigator)

    def wait(self, session: Session, question: Question[R], wait: "Wait[R]", describe: Callable[[R], str]) -> R:
        """Return the final answer. Meanwhile report each change on stderr, in lines that suit a CI log."""
        from kubectl_gputop.live.wait import wait_for_answer

        started, last_line = time.monotonic(), ""
        context = session.client.context if self._options.contexts else None

        def report(progress: R | GputopError) -> None:
            nonlocal last_line
            line = in_context(context, str(progress) if isinstance(progress, GputopError) else describe(progress))
            if line != last_line:
                click.echo(printable(f"waiting ({duration(time.monotonic() - started)}): {line}"), err=True)
            last_line = line

        with self._collector(session, question, watch=True) as collector, contextlib.ExitStack() as watches:
            watches.callback(session.end_watches)
            return wait_for_answer(collector, question, wait, report)

    def _collector(self, session: Session, question: Question[R], watch: bool) -> Collector:
        return session.collector(question.showing(self._shown_metrics).request, watch)
