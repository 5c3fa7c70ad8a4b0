"""An HTTP client that makes a browser's requests, cheaply enough to share a processor with the server."""

import asyncio
import html
import re
import time
from dataclasses import dataclass, field
from urllib.parse import urlencode

HOST = "127.0.0.1"
# As many as Chromium sends, since the server has to parse them all.
HEADERS = (
    "Connection: keep-alive\r\n"
    'sec-ch-ua: "Chromium";v="140", "Not=A?Brand";v="24"\r\n'
    "sec-ch-ua-mobile: ?0\r\n"
    'sec-ch-ua-platform: "Linux"\r\n'
    "Upgrade-Insecure-Requests: 1\r\n"
    "User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0\r\n"
    "Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8\r\n"
    "Sec-Fetch-Site: same-origin\r\n"
    "Sec-Fetch-Mode: navigate\r\n"
    "Sec-Fetch-User: ?1\r\n"
    "Sec-Fetch-Dest: document\r\n"
    "Accept-Encoding: gzip, deflate, br, zstd\r\n"
    "Accept-Language: en-US,en;q=0.9\r\n"
)
_RESOURCE_URLS = re.compile(r'<(?:img src|script src|link rel="stylesheet" href)="([^"]+)"')
_BUFFER = memoryview(bytearray(2**20))


def find_ticket(page: str) -> str | None:
    """Return the ticket of the form on `page`, or None if it has no form."""
    return html.unescape(match[1]) if (match := re.search(r'name="ticket" value="([^"]+)"', page)) else None


@dataclass
class Traffic:
    """How long each request took, and how many were cut off and sent again."""

    seconds: list[float] = field(default_factory=list)
    interrupted: int = 0


class _Connection(asyncio.BufferedProtocol):
    """Receives each response whole, and keeps the body only of a page."""

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport, self.response = transport, None

    def send_request(self, request: str) -> asyncio.Future[tuple[str, str]]:
        self.head, self.received, self.remaining_bytes = "", b"", 0
        self.response = asyncio.get_running_loop().create_future()
        self.transport.write(request.encode())
        return self.response

    def get_buffer(self, _: int) -> memoryview:
        return _BUFFER

    def buffer_updated(self, count: int) -> None:
        self.remaining_bytes -= count
        if not self.head or "text/html" in self.head:
            self.received += _BUFFER[:count]
        if not self.head and (end := self.received.find(b"\r\n\r\n")) >= 0:
            self.head, self.received = self.received[:end].decode(), self.received[end + 4 :]
            length = re.search(r"Content-Length: (\d+)", self.head)
            self.remaining_bytes += end + 4 + (int(length[1]) if length else 0)
        if self.head and not self.remaining_bytes:
            self.response.set_result((self.head, self.received.decode() if "text/html" in self.head else ""))

    def connection_lost(self, _: Exception | None) -> None:
        if self.response and not self.response.done():
            self.response.set_exception(ConnectionError())


class Browser:
    """Keeps connections alive, loads a page's resources concurrently, and caches those with a max-age."""

    def __init__(self, port: int, traffic: Traffic) -> None:
        self.port, self.traffic = port, traffic
        self.idle: list[_Connection] = []
        self.cached: set[str] = set()

    async def open_page(self, path: str) -> str:
        """Load the page `path` with its style sheet, script and pictures, and report their display."""
        page = (await self._send_until_answered("GET", path))[1]
        await asyncio.gather(*map(self._load_resource, set(_RESOURCE_URLS.findall(page)) - self.cached))
        if "data-awaiting-pictures" in page:
            shown_path = re.search(r'data-shown-url="([^"]+)"', page)[1]
            await self.submit_form(shown_path, {"ticket": find_ticket(page)})
        return page

    async def submit_form(self, path: str, form: dict[str, object]) -> str | None:
        """Post `form` to `path` as survey.js does, and return the response's location, if it has one."""
        head, _ = await self._send_until_answered("POST", path, urlencode(form | {"delay": 0}))
        return location[1] if (location := re.search(r"Location: (\S+)", head)) else None

    def close(self) -> None:
        for connection in self.idle:
            connection.transport.close()

    async def _load_resource(self, path: str) -> None:
        if "max-age" in (await self._send_until_answered("GET", path))[0]:
            self.cached.add(path)

    async def _get_connection(self) -> _Connection:
        while self.idle:
            if not (connection := self.idle.pop()).transport.is_closing():
                return connection
        return (await asyncio.get_running_loop().create_connection(_Connection, HOST, self.port))[1]

    async def _send_until_answered(self, method: str, path: str, body: str = "") -> tuple[str, str]:
        """Send a request until it is answered, as someone who reloads the page would."""
        kind = f"Content-Type: application/x-www-form-urlencoded\r\nContent-Length: {len(body)}\r\n"
        kind += "X-Requested-With: fetch\r\n"
        text = f"{method} {path} HTTP/1.1\r\nHost: {HOST}\r\n{HEADERS}{kind if body else ''}\r\n{body}"
        while True:
            start, connection = time.perf_counter(), None
            try:
                connection = await self._get_connection()
                head, page = await connection.send_request(text)
            except OSError:
                self.traffic.interrupted += connection is not None
                await asyncio.sleep(0.2)
                continue
            self.traffic.seconds.append(time.perf_counter() - start)
            self.idle.append(connection)
            if head.split()[1] != ("204" if body else "200"):
                raise RuntimeError(head.splitlines()[0])
            return head, page
