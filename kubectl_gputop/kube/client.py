"""Lists and watches objects. They are decoded straight into the caller's types, which name only the fields used."""

import contextlib
import queue
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Generic, TypeVar

import msgspec
from msgspec import Raw, Struct

from kubectl_gputop.http.credentials import Credentials
from kubectl_gputop.http.transport import DECODE_ERRORS, HttpTransport, Peek, Transport, decode_reply, unexpected_reply
from kubectl_gputop.kube.api_discovery import Resource
from kubectl_gputop.kube.kubeconfig import ConnectionFlags, Context, resolve_context
from kubectl_gputop.kube.login import load_credentials
from kubectl_gputop.model.devices import PodKey
from kubectl_gputop.model.errors import GputopError, HttpError, TimedOutError
from kubectl_gputop.threads import spawn

if TYPE_CHECKING:
    from kubectl_gputop.model.lookups import ExecResult

T = TypeVar("T")
R = TypeVar("R")

# About 12 MB of pods. Each page costs a round trip, and is in memory whole.
PAGE_SIZE = 2000
_MAX_PAGES = 500
# How long after its timeout a watch may stay open before it counts as silent.
_WATCH_GRACE_SECONDS = 7
_CHANGE_TYPES = ("ADDED", "MODIFIED", "DELETED")
_CONTINUE = re.compile(rb'"metadata":\{[^{}]*"continue":"([\w=+/-]+)"')
_METADATA_ONLY = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1,application/json"


class _Metadata(Struct, rename="camel"):
    resource_version: str = ""
    continue_token: str = msgspec.field(default="", name="continue")
    uid: str = ""
    name: str = ""


class _ListPage(Struct, Generic[T]):
    metadata: _Metadata
    items: list[T] | None


class _WatchLine(Struct):
    type: str = ""
    object: Raw = Raw()


class _AnyObject(Struct):
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)


class _WatchError(Struct):
    code: int = 0
    message: str = ""


class Listing(Struct, Generic[R]):
    """The objects of one list request, and the resource version from which a watch can continue."""

    items: list[R] = []
    malformed: list[str] = []
    """Names of the objects that could not be read."""
    version: str = ""


class WatchEvent(Struct, Generic[R]):
    """A change to one object, or a bookmark."""

    version: str
    uid: str = ""
    """Empty for a bookmark, which only says that the watch is alive."""
    item: R | None = None
    """None when the object is gone."""
    malformed: str | None = None


_Fetch = Callable[[dict[str, str], Peek], bytes]


class _PageDownload:
    """Fetches one page of a list, and starts on the next as soon as its continue token arrives.

    The token is at the head of the reply, so the server can build the next page while it still sends this one.
    """

    def __init__(self, fetch: _Fetch, token: str = "") -> None:
        self.token, self._fetch = token, fetch
        self._prefixes = prefixes = queue.SimpleQueue[bytes]()
        self._lock = threading.Lock()
        self._next_page: list[_PageDownload | None] = []
        self.content = spawn(fetch, {"continue": token} if token else {}, self._prefixes.put)
        self.content.add_done_callback(lambda _: prefixes.put(b""))

    def next_page(self) -> "_PageDownload | None":
        with self._lock:
            if not self._next_page:
                match = _CONTINUE.search(self._prefixes.get())
                self._next_page.append(_PageDownload(self._fetch, match[1].decode()) if match else None)
            return self._next_page[0]


class KubeClient:
    """A read-only client of one API server. `context` and `namespace` are those that the kubeconfig selects."""

    def __init__(self, transport: Transport, context: str, namespace: str) -> None:
        self.transport = transport
        self.context = context
        self.namespace = namespace

    def execute(self, pod: PodKey, container: str | None, command: Sequence[str]) -> "ExecResult":
        from kubectl_gputop.kube.execute import execute  # Few commands pay for importing the WebSocket client.

        assert isinstance(self.transport, HttpTransport)
        return execute(self.transport, pod, container, command)

    def list(
        self,
        resource: Resource,
        namespace: str | None,
        item_type: type[T],
        read: Callable[[T], R],
        metadata_only: bool = False,
        **filters: str,
    ) -> Listing[R]:
        """List all pages. Each object is decoded as `item_type` and converted by `read`."""
        headers = {"Accept": _METADATA_ONLY.format("List") if metadata_only else "application/json"}

        def fetch(paging: dict[str, str], peek: Peek, limit: dict[str, str]) -> bytes:
            return self.transport.request(resource.path(namespace), {**filters, **limit, **paging}, headers, peek=peek)

        try:
            return self._read_pages(partial(fetch, limit={"limit": str(PAGE_SIZE)}), item_type, read)
        except HttpError as error:
            if error.status != 410:
                raise
            # The continue token expired: take it in one piece.
            return self._read_pages(partial(fetch, limit={}), item_type, read)

    def _read_pages(self, fetch: _Fetch, item_type: type[T], read: Callable[[T], R]) -> Listing[R]:
        listing: Listing[R] = Listing()
        page = _PageDownload(fetch)
        tokens: set[str] = set()
        while True:
            if next_page := page.next_page():
                spawn(next_page.next_page)
            metadata = self._decode(page.content.result(), item_type, read, listing)
            listing.version, token = metadata.resource_version, metadata.continue_token
            if not token:
                return listing
            if token in tokens or len(tokens) >= _MAX_PAGES:
                raise GputopError(f"{self.transport.address} sent a list that does not end")
            tokens.add(token)
            page = next_page if next_page and next_page.token == token else _PageDownload(fetch, token)

    def _decode(self, content: bytes, item_type: type[T], read: Callable[[T], R], listing: Listing[R]) -> _Metadata:
        """Add a page's objects to the listing. If one is malformed, they are decoded one at a time."""
        with contextlib.suppress(*DECODE_ERRORS):
            page = msgspec.json.decode(content, type=_ListPage[item_type])  # type: ignore[valid-type]
            listing.items += [read(item) for item in page.items or ()]
            return page.metadata
        raw_page = decode_reply(self.transport, content, _ListPage[Raw], "a Kubernetes list")
        for raw in raw_page.items or ():
            try:
                listing.items.append(read(msgspec.json.decode(raw, type=item_type)))
            except DECODE_ERRORS:
                listing.malformed.append(_decode_or_empty(raw, _AnyObject).metadata.name or "one without a name")
        return raw_page.metadata

    def watch(
        self,
        resource: Resource,
        namespace: str | None,
        item_type: type[T],
        read: Callable[[T], R],
        version: str,
        timeout_seconds: float,
        metadata_only: bool = False,
        **filters: str,
    ) -> Iterator[WatchEvent[R]]:
        """Yield the changes after `version` until the server ends the watch. After status 410, list again."""
        params = {
            **filters,
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": f"{timeout_seconds:g}",
        }
        headers = {"Accept": _METADATA_ONLY.format("") if metadata_only else "application/json"}
        silence_seconds = timeout_seconds + _WATCH_GRACE_SECONDS
        lines = self.transport.lines(resource.path(namespace), params, headers, silence_seconds)
        for line in self._until_silent(lines, resource, silence_seconds):
            event = _decode_or_empty(line, _WatchLine)
            if event.type == "ERROR":
                status = _decode_or_empty(event.object, _WatchError)
                raise HttpError(status.code, f"the watch of {resource} ended: {status.message}")
            metadata = _decode_or_empty(event.object, _AnyObject).metadata
            if event.type != "BOOKMARK" and not (event.type in _CHANGE_TYPES and metadata.uid):
                raise unexpected_reply(self.transport.address, line, "a watch event")
            version = metadata.resource_version or version
            watch_event: WatchEvent[R] = WatchEvent(version, "" if event.type == "BOOKMARK" else metadata.uid)
            if event.type in ("ADDED", "MODIFIED"):
                try:
                    watch_event.item = read(msgspec.json.decode(event.object, type=item_type))
                except DECODE_ERRORS:
                    watch_event.malformed = metadata.name
            yield watch_event

    def _until_silent(self, lines: Iterator[bytes], resource: Resource, silence_seconds: float) -> Iterator[bytes]:
        """Yield the lines that are not blank. A gateway can accept a watch, and send blank lines, with no server."""
        silent = TimedOutError(f"the watch of {resource} is silent: {self.transport.address} sends nothing on it.")
        deadline = time.monotonic() + silence_seconds
        try:
            for line in lines:
                if line.strip():
                    deadline = time.monotonic() + silence_seconds
                    yield line
                elif time.monotonic() >= deadline:
                    raise silent
        except GputopError:
            if time.monotonic() >= deadline:
                raise silent from None
            raise


def _decode_or_empty(content: bytes | Raw, struct_type: type[T]) -> T:
    try:
        return msgspec.json.decode(content, type=struct_type)
    except DECODE_ERRORS:
        return struct_type()


def connect(flags: ConnectionFlags, timeout: float, resolved: Context | None = None) -> KubeClient:
    """Log in to the cluster that kubectl would reach with these flags."""
    context = resolved or resolve_context(flags)
    credentials = Credentials(lambda: load_credentials(context, flags, timeout))
    credentials.current()  # A login may prompt, so it comes before any spinner or screen.
    transport = HttpTransport(context.endpoint, credentials, timeout, context.impersonation)
    return KubeClient(transport, context.name or transport.address, context.namespace)
