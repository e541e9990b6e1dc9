"""Lists and watches. Objects are decoded straight into the caller's types, which name only the fields used."""

import queue
import re
import threading
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Raw, Struct

from kubectl_gputop.http.credentials import Credentials
from kubectl_gputop.http.transport import HttpTransport, Peek, Transport, unexpected_reply
from kubectl_gputop.kube.api_discovery import Resource
from kubectl_gputop.kube.kubeconfig import ConnectionFlags, resolve_context
from kubectl_gputop.kube.login import load_credentials
from kubectl_gputop.model.errors import GputopError, HttpError
from kubectl_gputop.threads import spawn

T = TypeVar("T")
R = TypeVar("R")

# About 12 MB of pods. Each page costs a round trip, and is in memory whole.
PAGE_SIZE = 2000
_MAX_PAGES = 500
# A connection can die silently, so each watch is short and silence is an error.
_WATCH_SECONDS = 60
_CONTINUE = re.compile(rb'"metadata":\{[^{}]*"continue":"([\w=+/-]+)"')
_METADATA_ONLY = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1,application/json"


class _Meta(Struct, rename="camel"):
    resource_version: str = ""
    continue_token: str = msgspec.field(default="", name="continue")
    uid: str = ""
    name: str = ""


class _Page(Struct, Generic[T]):
    metadata: _Meta
    items: list[T] | None


class _Event(Struct):
    type: str
    object: Raw


class _Header(Struct):
    metadata: _Meta = msgspec.field(default_factory=_Meta)
    code: int = 0
    message: str = ""


class Listing(Struct, Generic[R]):
    items: list[R] = []
    malformed: list[str] = []
    """Names of the objects that could not be read."""
    version: str = ""


class WatchEvent(Struct, Generic[R]):
    version: str
    uid: str = ""
    """Empty when the event only says that the watch is alive."""
    item: R | None = None
    """None when the object is gone."""
    malformed: str | None = None


@cache
def _page_decoder(item_type: Any) -> "msgspec.json.Decoder[_Page[Any]]":
    return msgspec.json.Decoder(_Page[item_type])


_Fetch = Callable[[dict[str, str], Peek], bytes]


class _Download:
    """One page. The next one's token heads it, so the server can start on that while it still sends this one."""

    def __init__(self, fetch: _Fetch, token: str = "") -> None:
        self.token, self._fetch = token, fetch
        self._heads = heads = queue.SimpleQueue[bytes]()
        self._lock = threading.Lock()
        self._following: list[_Download | None] = []
        self.content = spawn(fetch, {"continue": token} if token else {}, self._heads.put)
        self.content.add_done_callback(lambda _: heads.put(b""))

    def following(self) -> "_Download | None":
        with self._lock:
            if not self._following:
                found = _CONTINUE.search(self._heads.get())
                self._following.append(_Download(self._fetch, found[1].decode()) if found else None)
            return self._following[0]


class KubeClient:
    def __init__(self, transport: Transport, context: str, namespace: str) -> None:
        self.transport = transport
        self.context = context
        self.namespace = namespace

    def list(
        self,
        resource: Resource,
        namespace: str | None,
        item_type: type[T],
        read: Callable[[T], R],
        metadata_only: bool = False,
        **filters: str,
    ) -> Listing[R]:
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
        page = _Download(fetch)
        tokens: set[str] = set()
        while True:
            if following := page.following():
                spawn(following.following)
            meta = self._decode(page.content.result(), item_type, read, listing)
            listing.version = meta.resource_version
            if not meta.continue_token:
                return listing
            if meta.continue_token in tokens or len(tokens) >= _MAX_PAGES:
                raise GputopError(f"{self.transport.address} sent a list that does not end")
            tokens.add(meta.continue_token)
            page = (
                following
                if following and following.token == meta.continue_token
                else _Download(fetch, meta.continue_token)
            )

    def _decode(self, content: bytes, item_type: type[T], read: Callable[[T], R], into: Listing[R]) -> _Meta:
        try:
            page = _page_decoder(item_type).decode(content)  # type: ignore[arg-type]
            into.items += [read(item) for item in page.items or ()]
            return page.metadata
        except (msgspec.DecodeError, ValueError):
            pass
        try:
            page = _page_decoder(Raw).decode(content)
        except (msgspec.DecodeError, ValueError):
            raise unexpected_reply(self.transport.address, content, "a Kubernetes list") from None
        for raw in page.items or ():
            try:
                into.items.append(read(msgspec.json.decode(raw, type=item_type)))
            except (msgspec.DecodeError, ValueError):
                into.malformed.append(_header(raw).metadata.name or "one without a name")
        return page.metadata

    def watch(
        self,
        resource: Resource,
        namespace: str | None,
        item_type: type[T],
        read: Callable[[T], R],
        version: str,
        metadata_only: bool = False,
        **filters: str,
    ) -> Iterator[WatchEvent[R]]:
        """Changes after `version`, until the server ends the watch. Status 410 means: list again."""
        params = {
            **filters,
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(_WATCH_SECONDS),
        }
        headers = {"Accept": _METADATA_ONLY.format("") if metadata_only else "application/json"}
        for line in self.transport.lines(resource.path(namespace), params, headers, _WATCH_SECONDS + 15):
            if not line.strip():
                yield WatchEvent(version)
                continue
            try:
                event = msgspec.json.decode(line, type=_Event)
            except (msgspec.DecodeError, ValueError):
                raise unexpected_reply(self.transport.address, line, "a watch event") from None
            header = _header(event.object)
            if event.type == "ERROR":
                raise HttpError(header.code, f"the watch of {resource} ended: {header.message}")
            version = header.metadata.resource_version or version
            change: WatchEvent[R] = WatchEvent(version, "" if event.type == "BOOKMARK" else header.metadata.uid)
            if event.type in ("ADDED", "MODIFIED"):
                try:
                    change.item = read(msgspec.json.decode(event.object, type=item_type))
                except (msgspec.DecodeError, ValueError):
                    change.malformed = header.metadata.name
            yield change


def _header(raw: Raw) -> _Header:
    try:
        return msgspec.json.decode(raw, type=_Header)
    except (msgspec.DecodeError, ValueError):
        return _Header()


def connect(flags: ConnectionFlags, timeout: float) -> KubeClient:
    context = resolve_context(flags)
    credentials = Credentials(lambda: load_credentials(context, flags, timeout))
    credentials.current()  # A login may prompt, so it comes before any spinner or screen.
    transport = HttpTransport(context.endpoint, credentials, timeout, context.impersonation)
    return KubeClient(transport, context.name or transport.address, context.namespace)
