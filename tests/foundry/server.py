"""The simulator's sockets: Foundry and Resource Manager, over TLS."""

from __future__ import annotations

import gzip
import json
import select
import socket
import ssl
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from . import replies, rules
from .az import claims_of
from .inventory import Inventory
from .model import TENANT, Refusal, Seen, Text, Turn, standard_deployments

ROUTES = {
    "/anthropic/v1/messages": "messages",
    "/anthropic/v1/messages/count_tokens": "count_tokens",
    "/openai/v1/chat/completions": "chat",
    "/openai/v1/responses": "responses",
    "/openai/v1/embeddings": "embeddings",
}
AUDIENCES = ("https://ai.azure.com", "https://cognitiveservices.azure.com")
NOT_FOUND = {"error": {"code": "404", "message": "Resource not found"}}
OVERFLOW = {"type": "invalid_request_error", "code": "context_length_exceeded", "param": "input"}
OVERFLOW["message"] = (
    "Your input exceeds the context window of this model. Please adjust your input and try again."
)


def front_door(
    status: int, code: str, message: str, headers: dict[str, str] | None = None
) -> Refusal:
    return Refusal(status, {"error": {"code": code, "message": message}}, headers)


class Foundry(ThreadingHTTPServer):
    """One resource. `script(...)` returns a prompt; requests that carry it get the scripted turns, others get "OK"."""

    daemon_threads, request_queue_size = True, 512

    def __init__(self, tls: ssl.SSLContext):
        super().__init__(("127.0.0.1", 0), Handler)
        self.tls, self.name = tls, uuid.uuid4().hex[:8]
        self.url = f"https://localhost:{self.server_port}/"
        self.reset()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def reset(self) -> None:
        self.deployments = standard_deployments()
        self.inventory = Inventory(self.deployments)
        self.prefix = ""  # the path under which API Management would serve it
        self.audiences = AUDIENCES
        self.seen: list[Seen] = []
        self.scripts: dict[str, list] = {}
        self.revoked: set[str] = set()
        self.denial: Refusal | None = None  # answers every data-plane request
        self.connections, self.gzip_errors, self.drop_idle = 0, False, False

    def script(self, *steps: object) -> str:
        """Each step is a Turn, a Refusal, or a function from Seen to either. The last one repeats."""
        prompt = f"prompt-{uuid.uuid4().hex[:12]}"
        self.scripts[prompt] = list(steps)
        return prompt

    def accepted(self, prompt: str) -> list[Seen]:
        return [seen for seen in self.seen if seen.status == 200 and prompt.encode() in seen.raw]

    def seal(self, deployment: str) -> str:
        """How every signature and encrypted reasoning item of this deployment starts."""
        return f"sealed{self.name}{deployment}"

    def finish_request(self, request: socket.socket, address: object) -> None:
        self.connections += 1
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            with self.tls.wrap_socket(request, server_side=True) as secured:
                super().finish_request(secured, address)
        except OSError:
            pass  # the client left, or does not trust the certificate

    def authorize(self, headers: dict[str, str]) -> None:
        token = headers.get("authorization", "").removeprefix("Bearer ")
        claims = claims_of(token)
        if (
            claims.get("aud", "").rstrip("/") not in self.audiences
            or claims["exp"] < time.time()
            or token in self.revoked
        ):
            reason = "Unauthorized. Access token is missing, invalid, audience is incorrect, or have expired."
            raise Refusal(401, {"statusCode": 401, "message": reason})
        if claims["tid"] != TENANT:
            code = "Tenant provided in token does not match resource token"
            raise front_door(
                400, code, f"Token tenant {claims['tid']} does not match resource tenant."
            )
        if self.denial:
            raise self.denial

    def answer(self, seen: Seen) -> dict | Turn:
        self.authorize(seen.headers)
        deployment, seal = self.deployments.get(seen.deployment), self.seal(seen.deployment)
        if deployment is None:
            raise front_door(
                404, "DeploymentNotFound", "The API deployment for this resource does not exist."
            )
        seen.model = deployment.model
        if seen.route.replace("count_tokens", "messages") not in deployment.routes:
            if seen.route == "chat" and deployment.format == "OpenAI":
                raise Refusal(
                    400, {"error": {"message": "The requested operation is unsupported."}}
                )
            raise front_door(404, "api_not_supported", "Requested API is currently not supported")
        if seen.route == "embeddings":
            return {
                "object": "list",
                "model": deployment.model,
                "data": [{"object": "embedding", "index": 0, "embedding": [0.25, -0.5]}],
                "usage": {"prompt_tokens": 1, "total_tokens": 1},
            }
        if seen.route == "count_tokens":
            rules.check_messages(seen, deployment, seal, counting=True)
            return {"input_tokens": 4321}
        getattr(rules, f"check_{seen.route}")(seen, deployment, seal)
        if (quota := deployment.tokens_per_minute) and seen.tokens + (
            seen.output_limit or 0
        ) > quota:
            headers = {
                "Retry-After": "60",
                "x-ratelimit-limit-tokens": str(quota),
                "x-ratelimit-remaining-tokens": str(quota),
            }
            raise front_door(
                429,
                "RateLimitReached",
                "Requests have exceeded token rate limit. Please retry after 60 seconds.",
                headers,
            )
        if seen.tokens > deployment.window:
            step = Turn(fails=OVERFLOW)
        else:
            steps = next(
                (
                    steps
                    for prompt, steps in list(self.scripts.items())
                    if prompt.encode() in seen.raw
                ),
                [Turn(Text("OK"))],
            )
            step = steps.pop(0) if len(steps) > 1 else steps[0]
            step = step(seen) if callable(step) else step
        if isinstance(step, Refusal):
            raise step
        if step.fails and not seen.body.get("stream"):
            raise Refusal(
                {"too_many_requests": 429, "server_error": 500}.get(step.fails["type"], 400),
                {"error": step.fails},
            )
        return step


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Foundry

    def log_message(self, *_: object) -> None:
        pass

    def do_GET(self) -> None:
        if self.headers["host"] != "management.azure.com":
            return self.send_json(404, NOT_FOUND)
        self.send_json(
            *self.server.inventory.page(self.path, self.headers.get("authorization", ""))
        )

    def do_POST(self) -> None:
        raw, path = (
            self.rfile.read(int(self.headers.get("content-length", 0))),
            urlsplit(self.path).path,
        )
        try:
            body = json.loads(raw)
        except ValueError:
            body = {}
        deployment, route = body.get("model", ""), ROUTES.get(path.removeprefix(self.server.prefix))
        route = route if path.startswith(self.server.prefix) else None
        if route is None:
            return self.send_json(404, NOT_FOUND)
        seen = Seen(
            route,
            deployment,
            {name.lower(): value for name, value in self.headers.items()},
            body,
            raw,
        )
        self.server.seen.append(seen)
        try:
            reply = self.server.answer(seen)
        except Refusal as refusal:
            seen.status, seen.refusal = refusal.status, refusal.body
            return self.send_json(refusal.status, refusal.body, refusal.headers)
        seen.status = 200
        if isinstance(reply, dict):
            return self.send_json(200, reply)
        whole, events = getattr(replies, route)(reply, seen, self.server.seal(seen.deployment))
        try:
            if body.get("stream"):
                return self.send_stream(reply, seen, events)
            self.pause(reply, seen)
            seen.sent = self.send_json(200, whole)
        except OSError:
            seen.abandoned.set()
            raise

    def send_head(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in (headers | {"apim-request-id": "sim-request-id"}).items():
            self.send_header(name, value)
        self.end_headers()
        self.close_connection = self.server.drop_idle  # without saying so, as an idle time-out does

    def send_json(self, status: int, body: object, headers: dict[str, str] | None = None) -> bytes:
        data = body if isinstance(body, bytes) else json.dumps(body, ensure_ascii=False).encode()
        headers = {"content-type": "application/json"} | (headers or {})
        if status >= 400 and self.server.gzip_errors:
            data, headers = gzip.compress(data), headers | {"content-encoding": "gzip"}
        self.send_head(status, headers | {"content-length": str(len(data))})
        self.wfile.write(data)
        return data

    def pause(self, turn: Turn, seen: Seen) -> None:
        """Wait as scripted, and notice a client that hangs up meanwhile."""
        deadline = time.monotonic() + (90 if turn.gate else turn.silence)
        while time.monotonic() < deadline and not (turn.gate and turn.gate.is_set()):
            if select.select([self.connection], [], [], 0.01)[0]:
                raise ConnectionResetError

    def send_stream(self, turn: Turn, seen: Seen, events: list[dict]) -> None:
        frames = [
            (f"event: {event['type']}\n" if "type" in event else "")
            + f"data: {json.dumps(event, ensure_ascii=False)}\n\n"
            for event in events
        ] + ["data: [DONE]\n\n"] * (seen.route == "chat")
        if turn.wire == "crlf":
            frames = [
                ": comment\r\n" + frame.replace("\n", "\r\n").replace("data: ", "data:", 1)
                for frame in frames
            ]
        self.send_head(
            200,
            {"content-type": "text/event-stream; charset=utf-8", "transfer-encoding": "chunked"},
        )
        for at, frame in enumerate(map(str.encode, frames)):
            if at == len(frames) // 2:
                if turn.cut:
                    self.close_connection = True
                    return
                self.pause(turn, seen)
            seen.sent += frame
            for piece in (
                [frame[i : i + 1] for i in range(len(frame))]
                if turn.wire == "bytewise"
                else [frame]
            ):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")
