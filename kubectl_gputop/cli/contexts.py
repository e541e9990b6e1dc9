"""Asks the clusters of `--contexts` side by side."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future
from fnmatch import fnmatchcase
from typing import Generic

from msgspec.structs import replace

from kubectl_gputop.cli.context_settings import CREDENTIALS, has_address
from kubectl_gputop.cli.options import ClusterOptions
from kubectl_gputop.cli.session import Session
from kubectl_gputop.cli.terminal import say
from kubectl_gputop.kube.kubeconfig import load_kubeconfig
from kubectl_gputop.merging.answers import Answers
from kubectl_gputop.model.errors import GputopError, UsageError
from kubectl_gputop.model.results import R
from kubectl_gputop.threads import spawn

_FOR_ONE_CLUSTER = (
    *("context", "cluster", "user", "server", "token", "username", "password", "demo", "log"),
    *("client_certificate", "client_key", "certificate_authority", "tls_server_name"),
)


def context_sessions(options: ClusterOptions) -> dict[str, Session]:
    """Return a session for each context that the patterns match, in the patterns' order."""
    if flag := next((name for name in _FOR_ONE_CLUSTER if options.params.get(name)), None):
        raise UsageError(f"--{flag.replace('_', '-')} is for one cluster, so it does not go with --contexts")
    if not has_address(options) and (flag := next((name for name in CREDENTIALS if getattr(options, name)), None)):
        advice = "Set it in one context's gputop extension."
        raise UsageError(f"--{flag.replace('_', '-')} would go to every cluster's Prometheus. {advice}")
    if options.output == "name":
        raise UsageError("-o name cannot tell the clusters apart. Use -o csv, or --context for one cluster.")
    known = load_kubeconfig(options.kubeconfig).names("context")
    sessions: dict[str, Session] = {}
    for pattern in options.contexts:
        if not (names := [name for name in known if name == pattern or fnmatchcase(name, pattern)]):
            raise UsageError(f"no context matches {pattern!r}; the kubeconfig has: {', '.join(known) or 'none'}")
        sessions |= {name: Session(replace(options, context=name)) for name in names}
    return _without_repeats(sessions)


def _without_repeats(sessions: dict[str, Session]) -> dict[str, Session]:
    """Keep the first of the contexts that read the same objects, so that no GPU counts twice."""
    first_names: dict[tuple[str, str | None], str] = {}
    for name, session in sessions.items():
        if (first := first_names.setdefault(session.scope, name)) != name:
            say(f"Context {name} is left out, since it is the same cluster as {first}.")
    return {name: sessions[name] for name in first_names.values()}


def _log_in(session: Session) -> None:
    try:
        _ = session.options, session.client
    except UsageError:
        raise
    except GputopError as error:
        session.login_error = error


class Fleet(Generic[R]):
    """Does one piece of work on each cluster. In later rounds, it does not wait for a cluster that failed last time."""

    def __init__(self, sessions: Mapping[str, Session], work: Callable[[Session], R]) -> None:
        self._sessions, self._work = sessions, work
        for session in sessions.values():  # In turn, since a login may prompt.
            _log_in(session)
        self._login_errors = {name: session.login_error for name, session in sessions.items() if session.login_error}
        self._outcomes: dict[str, R | GputopError] = dict(self._login_errors)
        self._pending: dict[str, Future[R]] = {}

    def ask(self) -> Answers[R]:
        for name in self._sessions.keys() - self._login_errors.keys() - self._pending.keys():
            self._pending[name] = spawn(self._work, self._sessions[name])
        for name, pending in list(self._pending.items()):
            if pending.done() or not isinstance(self._outcomes.get(name), GputopError):
                try:
                    self._outcomes[name] = self._pending.pop(name).result()
                except GputopError as error:
                    self._outcomes[name] = error
        outcomes = {name: self._outcomes[name] for name in self._sessions}
        # One cluster may lack a kind that the others have. What none accepts is the command line's fault.
        if all(isinstance(outcome, UsageError) for outcome in outcomes.values()):
            raise UsageError(str(next(iter(outcomes.values()))))
        return Answers(outcomes)
