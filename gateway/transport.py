"""Every call to a model or a monitor. docs/architecture.md says why this is aiohttp."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Self

import aiohttp

CONNECT_TIMEOUT_S = 10
# Under the 5 s after which uvicorn and llama.cpp hang up, so no call races their close.
KEEPALIVE_S = 3

Headers = Sequence[tuple[str, str]]


class TransportError(Exception):
    """A failed call. The message never holds an address, a header or a body."""


class TransportTimeoutError(TransportError):
    pass


class TooLargeError(TransportError):
    pass


class Response:
    """Leaving its `with` block early closes the connection, which is what stops a model."""

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response
        self.status = response.status
        self.headers: Mapping[str, str] = response.headers
        self.raw_headers = response.raw_headers

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._response.release()

    async def read_some(self) -> bytes:
        """Whatever has arrived since the last read; empty at the end."""
        with _translated_errors():
            return await self._response.content.readany()

    async def read_all(self, limit_bytes: int) -> bytes:
        body = bytearray()
        while chunk := await self.read_some():
            body += chunk
            if len(body) > limit_bytes:
                raise TooLargeError(f"its reply is larger than {limit_bytes} bytes")
        return bytes(body)


class Transport:
    """A connection pool that never retries a POST, follows a redirect or keeps a cookie."""

    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None
        self._loop: asyncio.AbstractEventLoop | None = None

    async def call(
        self,
        method: str,
        url: str,
        headers: Headers,
        body: bytes | None = None,
        silence_timeout_s: float | None = None,
    ) -> Response:
        timeout = aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT_S, sock_read=silence_timeout_s)
        with _translated_errors():
            response = await self._open_session().request(
                method, url, headers=headers, data=body, timeout=timeout, allow_redirects=False
            )
        return Response(response)

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()
        self._session = None

    def _open_session(self) -> aiohttp.ClientSession:
        # Opened on first use, since a host application need not run our lifespan.
        loop = asyncio.get_running_loop()
        if self._session is None or loop is not self._loop:
            self._loop = loop
            self._session = aiohttp.ClientSession(
                # The gateway bounds requests in flight; a second limit here would only queue.
                connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEPALIVE_S),
                cookie_jar=aiohttp.DummyCookieJar(),
            )
        return self._session


@contextmanager
def _translated_errors() -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        raise TransportTimeoutError("it did not answer in time") from None
    except aiohttp.ClientConnectorError:
        raise TransportError("it could not be reached") from None
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError):
        raise TransportError("the connection broke") from None
