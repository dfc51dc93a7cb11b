"""A scripted OpenAI-compatible server on a real socket, which answers in vLLM's shapes."""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from random import Random


def error(status, message, headers=None, **fields):
    return status, {"error": {"message": message, "code": status, **fields}}, headers or {}


class FakeServer(ThreadingHTTPServer):
    """`reply(body, rng)` writes each sample. `fault(body)` may answer in its place."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, model, reply, owned_by="vllm", max_n=None, delay=0.0):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.model, self.reply, self.owned_by = model, reply, owned_by
        self.max_n, self.delay = max_n, delay
        self.fault = lambda body: None
        self.logprob = lambda body: -0.1
        self.requests, self.keys, self.tokens = [], [], 0
        self.lock = threading.Lock()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    def complete(self, body):
        count = min(body.get("n", 1), self.max_n or 10**6)
        choices = []
        for index in range(count):
            reply = self.reply(body, Random(body.get("seed", 0) + index))
            message = reply if isinstance(reply, dict) else {"role": "assistant", "content": reply}
            choices.append({"index": index, "message": message, "finish_reason": "stop"})
            if body.get("logprobs"):
                token = {"token": "x", "logprob": self.logprob(body)}
                choices[-1]["logprobs"] = {"content": [token | {"top_logprobs": [token]}]}
        usage = {"prompt_tokens": 50, "completion_tokens": 10 * count}
        with self.lock:
            self.tokens += sum(usage.values())
        head = {"id": "reply", "object": "chat.completion", "created": 0, "model": self.model}
        return 200, head | {"choices": choices, "usage": usage}, {}

    def handle_error(self, request, client_address):
        """Clients are killed on purpose."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path != "/v1/models":
            return self._send(404, {"detail": "Not Found"}, {})
        card = {"id": self.server.model, "owned_by": self.server.owned_by}
        return self._send(200, {"object": "list", "data": [card]}, {})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path != "/v1/chat/completions":
            return self._send(404, {"detail": "Not Found"}, {})
        self.server.requests.append(body)
        self.server.keys.append(self.headers["Authorization"])
        time.sleep(self.server.delay)
        return self._send(*(self.server.fault(body) or self.server.complete(body)))

    def _send(self, status, body, headers):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **headers}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *args):
        pass


@contextmanager
def serving(*args, **kwargs):
    with FakeServer(*args, **kwargs) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
