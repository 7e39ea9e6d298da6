"""A loopback stand-in for a model, speaking OpenAI's Chat Completions and Responses protocols, and Gemini's."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

REPLY = "Done, as you asked."

Json = dict[str, Any]


class Model(ThreadingHTTPServer):
    """Gives every request the same reply, and remembers what it was asked."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests: list[str] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def was_sent(self, *phrases: str) -> bool:
        """Whether one request held all of `phrases`."""
        return any(all(phrase in request for phrase in phrases) for request in self.requests)


class Handler(BaseHTTPRequestHandler):
    server: Model

    def do_GET(self) -> None:
        self.send("application/json", json.dumps({"data": [{"id": "mock", "context_length": 200_000}]}))

    def do_POST(self) -> None:
        request = self.rfile.read(int(self.headers["Content-Length"])).decode()
        self.server.requests.append(json.dumps(json.loads(request), ensure_ascii=False))
        if self.path.endswith("/responses"):
            self.send("text/event-stream", "".join(f"event: {e['type']}\n{data(e)}" for e in response_events()))
        elif ":streamGenerateContent" in self.path:
            self.send("text/event-stream", data(generated_content()))
        elif ":generateContent" in self.path:
            self.send("application/json", json.dumps(generated_content()))
        elif json.loads(request).get("stream"):
            self.send("text/event-stream", data(completion("delta")) + "data: [DONE]\n\n")
        else:
            self.send("application/json", json.dumps(completion("message")))

    def send(self, content_type: str, body: str) -> None:
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, format: str, *args: Any) -> None:
        """Keeps requests out of the report."""


def data(event: Json) -> str:
    return f"data: {json.dumps(event)}\n\n"


def completion(field: str) -> Json:
    choice = {"index": 0, field: {"role": "assistant", "content": REPLY}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    return {"id": "chat", "created": 0, "model": "mock", "choices": [choice], "usage": usage}


def generated_content() -> Json:
    candidate = {"content": {"role": "model", "parts": [{"text": REPLY}]}, "finishReason": "STOP"}
    usage = {"promptTokenCount": 10, "candidatesTokenCount": 5, "totalTokenCount": 15}
    return {"candidates": [candidate], "usageMetadata": usage}


def response_events() -> list[Json]:
    item = {"type": "message", "id": "msg", "role": "assistant", "content": [{"type": "output_text", "text": REPLY}]}
    usage = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
    return [
        {"type": "response.created", "response": {"id": "resp"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": "resp", "usage": usage}},
    ]
