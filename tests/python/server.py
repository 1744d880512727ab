"""The simulated venues behind real HTTP, on loopback."""

import gzip
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    method: str
    path: str
    headers: object
    body: bytes
    time: float


@dataclass
class Server:
    url: str = ""
    requests: list = field(default_factory=list)
    statuses: list = field(default_factory=list)


class Listener(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def serve(answer):
    """`answer` turns a `Request` into a `venues.Reply`, or into `None` to hang up."""
    server, lock = Server(), threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle_request(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with lock:
                path = self.path.partition("?")[0]
                server.requests.append(Request(self.command, path, self.headers, body, time.time()))
                reply = answer(server.requests[-1])
                server.statuses.append(reply and reply.status)
            if reply is None:
                self.close_connection = True
                return
            content = gzip.compress(reply.body.encode())
            self.send_response(reply.status)
            usual = {"Content-Type": "application/json", "Content-Encoding": "gzip"}
            for name, value in (reply.headers | usual | {"Content-Length": len(content)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = do_PUT = do_DELETE = handle_request

        def log_message(self, *_):
            pass

    with Listener(("127.0.0.1", 0), Handler) as listener:
        server.url = f"http://127.0.0.1:{listener.server_port}"
        thread = threading.Thread(target=listener.serve_forever, args=[0.01])
        thread.start()
        try:
            yield server
        finally:
            listener.shutdown()
            thread.join()
