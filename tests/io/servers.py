"""A web server for a folder, on loopback, that fails as it is told to."""

import contextlib
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    """`server.fault(path)` gives None, a status, "cut" (half the body), "drop", "stall" or "no ranges"."""

    def do_GET(self):
        path, _, query = self.path.partition("?")
        self.server.requests.append(path)
        fault, file = self.server.fault(path), self.server.root / path.lstrip("/")
        if fault in ("drop", "stall"):
            return time.sleep(0.5 * (fault == "stall"))
        if isinstance(fault, int) or query != self.server.token or not file.is_file():
            return self.send_error(fault if isinstance(fault, int) else 403 if query != self.server.token else 404)
        data = file.read_bytes()
        span = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", "")) if fault != "no ranges" else None
        if span:
            first, last = span.groups()
            data = data[int(first) : int(last or len(data)) + 1] if first else data[-int(last) :]
        self.send_response(200 if not span else 206 if data else 416)
        self.send_header("Content-Length", str(len(data)))
        self.send_header("ETag", str(file.stat().st_mtime_ns))
        self.end_headers()
        if self.command == "GET":
            with contextlib.suppress(ConnectionError):
                self.wfile.write(data[: len(data) // 2] if fault == "cut" else data)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextlib.contextmanager
def serving(root):
    with Server(("127.0.0.1", 0), Handler) as server:
        server.root, server.requests, server.token, server.fault = root, [], "", lambda path: None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
