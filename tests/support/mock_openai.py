"""An OpenAI-style server whose delays and faults are known, and which records what it is asked."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DONE = b"data: [DONE]\n\n"


def event(chunk):
    return b"data: " + json.dumps(chunk).encode() + b"\n\n"


def piece(text=None, finish=None):
    return event({"choices": [{"index": 0, "delta": {"content": text}, "finish_reason": finish}]})


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def answer(self, status, body):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def do_GET(self):
        self.answer(
            200 if self.path == "/v1/models" else 404, {"data": [{"id": self.server.model}]}
        )

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/tokenize" and server.tokenize:
            return self.answer(200, {"tokens": server.tokenize(body["prompt"])})
        if self.path not in ("/v1/chat/completions", "/v1/completions"):
            return self.answer(404, {})
        with server.lock:
            server.requests.append(body | {"key": self.headers["Authorization"]})
            server.open += 1
            server.most_open = max(server.most_open, server.open)
        script = server.script(body)
        if isinstance(script, tuple):
            return self.answer(*script)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header(*server.framing)
        self.end_headers()
        chunked = "chunked" in server.framing
        for data in script:
            if data == DONE:
                with server.lock:
                    server.open -= 1
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data) if chunked else data)
        if chunked:
            self.wfile.write(b"0\r\n\r\n")


class MockOpenAi(ThreadingHTTPServer):
    """`script(body)` gives the writes of a stream, or a status and a body."""

    request_queue_size = 256

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.model = "mock"
        self.ttft = self.gap = 0
        self.tokens_per_chunk = 1
        self.tokenize = None
        self.framing = ("Transfer-Encoding", "chunked")
        self.script = self.paced
        self.lock = threading.Lock()
        self.requests = []
        self.open = self.most_open = 0
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""

    def paced(self, body):
        start, tokens = time.monotonic(), body.get("max_tokens", 3)
        yield event({"choices": [{"index": 0, "delta": {"role": "assistant", "content": ""}}]})
        for i in range(tokens // self.tokens_per_chunk):
            time.sleep(max(0, start + self.ttft + i * self.gap - time.monotonic()))
            yield piece(f" w{i}") if "messages" in body else event({"choices": [{"text": "w"}]})
        yield piece(finish="length")
        yield event({"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": tokens}})
        yield DONE
