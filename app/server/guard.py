"""Refuses a request before its body is read, and times the rest."""

import secrets
import time

from aiolimiter import AsyncLimiter
from cachetools import LRUCache
from fastapi.responses import JSONResponse
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stackelberg_app.server.meters import Meters
from stackelberg_app.server.options import Options

_PROBES, _PUBLIC = ("/health", "/ready"), ("/docs", "/openapi.json")
_CLIENTS = 4096


class Guard:
    def __init__(self, app: ASGIApp, options: Options, meters: Meters) -> None:
        self._app, self._options, self._meters = app, options, meters
        self._allowances: LRUCache[str, AsyncLimiter] = LRUCache(_CLIENTS)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status = time.perf_counter(), 500

        async def noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await (await self._refusal(scope) or self._app)(scope, receive, noting_status)
        finally:
            # The route's pattern and never the path, which a client could vary without end.
            self._meters.count_request(
                getattr(scope.get("route"), "path", "other"), status, time.perf_counter() - started
            )

    async def _refusal(self, scope: Scope) -> JSONResponse | None:
        options, headers = self._options, Headers(scope=scope)
        if scope["path"] in _PROBES:
            return None
        # The token comes first: behind a proxy, strangers would share the allowance of those who have it.
        if options.token and scope["path"] not in _PUBLIC:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not secrets.compare_digest(
                given.encode("latin-1"), options.token.encode()
            ):
                return _refused(
                    401, "Send the server's token as `Authorization: Bearer TOKEN`.", {"WWW-Authenticate": "Bearer"}
                )
        if int(headers.get("content-length", 0)) > options.max_body_kb * 1024:
            return _refused(413, f"The body is over the limit of {options.max_body_kb:,} KiB.", {"Connection": "close"})
        if scope["path"] in _PUBLIC:
            return None
        if (client := (scope.get("client") or [""])[0]) not in self._allowances:
            self._allowances[client] = AsyncLimiter(max(1, options.rate), max(1, 1 / options.rate))
        if not self._allowances[client].has_capacity():
            return _refused(429, f"Over the limit of {options.rate:,g} requests a second.", {"Retry-After": "1"})
        await self._allowances[client].acquire()
        return None


def _refused(status: int, reason: str, headers: dict[str, str]) -> JSONResponse:
    return JSONResponse({"detail": reason}, status, headers)
