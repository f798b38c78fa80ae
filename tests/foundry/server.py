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

from . import claude_state, replies, rules
from .az import claims_of
from .inventory import Inventory
from .model import TENANT, Deployment, Refusal, Seen, Text, Turn, standard_deployments

ROUTES = {
    "/anthropic/v1/messages": "messages",
    "/anthropic/v1/messages/count_tokens": "count_tokens",
    "/openai/v1/chat/completions": "chat",
    "/openai/v1/responses": "responses",
    "/openai/v1/embeddings": "embeddings",
}
AUDIENCES = ("https://ai.azure.com", "https://cognitiveservices.azure.com")
NOT_FOUND = {"error": {"code": "404", "message": "Resource not found"}}
OVERFLOW = {
    "type": "invalid_request_error",
    "code": "context_length_exceeded",
    "param": "input",
    "message": (
        "Your input exceeds the context window of this model. "
        "Please adjust your input and try again."
    ),
}
_STATUS_BY_ERROR_TYPE = {"too_many_requests": 429, "server_error": 500}


def front_door(
    status: int, code: str, message: str, headers: dict[str, str] | None = None
) -> Refusal:
    """Returns an error in the envelope of Azure's own gateway, which is in front of the models."""
    return Refusal(status, {"error": {"code": code, "message": message}}, headers)


def _check_route(seen: Seen, deployment: Deployment) -> None:
    route = seen.route
    if route == "count_tokens" and deployment.counts_tokens:
        route = "messages"
    if route in deployment.routes:
        return
    if route == "chat" and deployment.format == "OpenAI":
        raise Refusal(400, {"error": {"message": "The requested operation is unsupported."}})
    raise front_door(404, "api_not_supported", "Requested API is currently not supported")


def _check_quota(seen: Seen, deployment: Deployment) -> None:
    quota = deployment.tokens_per_minute
    if not quota:
        return
    reserved = seen.tokens + (seen.output_limit or 0)
    if reserved > quota:
        message = "Requests have exceeded token rate limit. Please retry after 60 seconds."
        headers = {
            "Retry-After": "60",
            "x-ratelimit-limit-tokens": str(quota),
            "x-ratelimit-remaining-tokens": str(quota),
        }
        raise front_door(429, "RateLimitReached", message, headers)


class Foundry(ThreadingHTTPServer):
    """One resource. A request with a prompt from `script` gets its turns, and others get "OK"."""

    daemon_threads = True
    request_queue_size = 512

    def __init__(self, tls: ssl.SSLContext):
        super().__init__(("127.0.0.1", 0), Handler)
        self.tls = tls
        self.name = uuid.uuid4().hex[:8]
        self.url = f"https://localhost:{self.server_port}/"
        self.reset()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def reset(self) -> None:
        """Forgets all requests and scripts, and restores the standard deployments and settings."""
        self.deployments = standard_deployments()
        self.inventory = Inventory(self.deployments)
        self.prefix = ""  # the path under which API Management would serve it
        self.audiences = AUDIENCES
        self.seen: list[Seen] = []
        self.scripts: dict[str, list] = {}
        self.revoked: set[str] = set()
        self.api_key: str | None = None  # accepted instead of a token
        self.denial: Refusal | None = None  # answers every data-plane request
        self.connections = 0
        self.gzip_errors = False
        self.drop_idle = False

    def script(self, *steps: object) -> str:
        """Returns a new prompt, whose requests get these steps in order. The last one repeats.

        Each step is a Turn, a Refusal, or a function from Seen to either.
        """
        prompt = f"prompt-{uuid.uuid4().hex[:12]}"
        self.scripts[prompt] = list(steps)
        return prompt

    def accepted(self, prompt: str) -> list[Seen]:
        """Returns the requests that held the prompt and got a 200."""
        return [seen for seen in self.seen if seen.status == 200 and prompt.encode() in seen.raw]

    def seal(self, deployment: str) -> str:
        """Returns how every signature and encrypted reasoning item of this deployment starts."""
        return f"sealed{self.name}{deployment}"

    def finish_request(self, request: socket.socket, address: object) -> None:
        """Counts a connection, and serves it over TLS."""
        self.connections += 1
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            with self.tls.wrap_socket(request, server_side=True) as secured:
                super().finish_request(secured, address)
        except OSError:
            pass  # the client left, or does not trust the certificate

    def authorize(self, headers: dict[str, str]) -> None:
        """Raises a Refusal if the token or key is not valid here, or if `denial` is set.

        The refusal of a key quotes it, as a careless gateway in front of Azure might.
        """
        if "api-key" in headers:
            if headers["api-key"] == self.api_key:
                return
            message = f"Access denied due to invalid subscription key {headers['api-key']}."
            raise front_door(401, "401", message)
        token = headers.get("authorization", "").removeprefix("Bearer ")
        claims = claims_of(token)
        audience = claims.get("aud", "").rstrip("/")
        if audience not in self.audiences or claims["exp"] < time.time() or token in self.revoked:
            reason = (
                "Unauthorized. Access token is missing, invalid, audience is incorrect, "
                "or have expired."
            )
            raise Refusal(401, {"statusCode": 401, "message": reason})
        if claims["tid"] != TENANT:
            code = "Tenant provided in token does not match resource token"
            message = f"Token tenant {claims['tid']} does not match resource tenant."
            raise front_door(400, code, message)
        if self.denial:
            raise self.denial

    def answer(self, seen: Seen) -> dict | Turn:
        """Returns the JSON body or the Turn that answers a request, or raises its Refusal."""
        self.authorize(seen.headers)
        deployment = self.deployments.get(seen.deployment)
        if deployment is None:
            message = "The API deployment for this resource does not exist."
            raise front_door(404, "DeploymentNotFound", message)
        seen.model = deployment.model
        _check_route(seen, deployment)
        if seen.route == "embeddings":
            return {
                "object": "list",
                "model": deployment.model,
                "data": [{"object": "embedding", "index": 0, "embedding": [0.25, -0.5]}],
                "usage": {"prompt_tokens": 1, "total_tokens": 1},
            }
        seal = self.seal(seen.deployment)
        if seen.route == "count_tokens":
            rules.check_messages(seen, deployment, seal, counting=True)
            return {"input_tokens": 4321}
        check_request = getattr(rules, f"check_{seen.route}")
        check_request(seen, deployment, seal)
        _check_quota(seen, deployment)

        overflows = seen.tokens > deployment.window
        step = Turn(fails=OVERFLOW) if overflows else self._next_step(seen)
        if isinstance(step, Refusal):
            raise step
        if step.fails and not seen.body.get("stream"):
            status = _STATUS_BY_ERROR_TYPE.get(step.fails["type"], 400)
            raise Refusal(status, {"error": step.fails})
        return step

    def _next_step(self, seen: Seen) -> Turn | Refusal:
        for prompt, steps in list(self.scripts.items()):  # a copy, since a test may add a script
            if prompt.encode() in seen.raw:
                step = steps.pop(0) if len(steps) > 1 else steps[0]
                return step(seen) if callable(step) else step
        if seen.route == "messages":
            return claude_state.unscripted_turn(seen, self.deployments[seen.deployment])
        return Turn(Text("OK"))


def frames_of(events: list[dict], route: str, wire: str) -> list[bytes]:
    """Returns events as the frames of a server-sent event stream."""
    frames = []
    for event in events:
        name_line = f"event: {event['type']}\n" if "type" in event else ""
        frames.append(f"{name_line}data: {json.dumps(event, ensure_ascii=False)}\n\n")
    if route == "chat":
        frames.append("data: [DONE]\n\n")
    if wire == "crlf":
        frames = [_in_other_legal_form(frame) for frame in frames]
    return [frame.encode() for frame in frames]


def _in_other_legal_form(frame: str) -> str:
    """Adds a comment, ends lines with CRLF, and drops the space after `data:`."""
    return ": comment\r\n" + frame.replace("\n", "\r\n").replace("data: ", "data:", 1)


class Handler(BaseHTTPRequestHandler):
    """Serves the requests of one connection to a Foundry."""

    protocol_version = "HTTP/1.1"
    server: Foundry

    def log_message(self, *_: object) -> None:
        """Logs nothing."""

    def do_GET(self) -> None:
        """Serves Resource Manager's lists."""
        if self.headers["host"] != "management.azure.com":
            self.send_json(404, NOT_FOUND)
            return
        status, body = self.server.inventory.page(self.path, self.headers.get("authorization", ""))
        self.send_json(status, body)

    def do_POST(self) -> None:
        """Records a request to a model, and answers it."""
        seen = self._read_request()
        if seen is None:
            self.send_json(404, NOT_FOUND)
            return
        self.server.seen.append(seen)
        try:
            reply = self.server.answer(seen)
        except Refusal as refusal:
            seen.status = refusal.status
            seen.refusal = refusal.body
            self.send_json(refusal.status, refusal.body, refusal.headers)
            return
        seen.status = 200
        if isinstance(reply, dict):
            self.send_json(200, reply)
        else:
            self._send_turn(reply, seen)

    def _read_request(self) -> Seen | None:
        """Reads the body, and returns None if the path is not a route."""
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        try:
            body = json.loads(raw)
        except ValueError:
            body = {}
        deployment = body.get("model", "")
        path = urlsplit(self.path).path
        route = ROUTES.get(path.removeprefix(self.server.prefix))
        if route is None or not path.startswith(self.server.prefix):
            return None
        headers = {name.lower(): value for name, value in self.headers.items()}
        return Seen(route, deployment, headers, body, raw)

    def _send_turn(self, turn: Turn, seen: Seen) -> None:
        build_reply = getattr(replies, seen.route)
        whole, events = build_reply(turn, seen, self.server.seal(seen.deployment))
        try:
            if seen.body.get("stream"):
                self.send_stream(turn, seen, events)
            else:
                self.pause(turn, seen)
                seen.sent = self.send_json(200, whole, self._reply_headers(seen))
        except OSError:
            seen.abandoned.set()
            raise

    def _reply_headers(self, seen: Seen) -> dict[str, str]:
        deployment = self.server.deployments.get(seen.deployment)  # a test may have removed it
        return deployment.reply_headers if deployment else {}

    def send_head(self, status: int, headers: dict[str, str]) -> None:
        """Sends the status line and the headers, with Azure's request id."""
        self.send_response(status)
        headers = headers | {"apim-request-id": "sim-request-id"}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.close_connection = self.server.drop_idle  # without saying so, as an idle time-out does

    def send_json(self, status: int, body: object, headers: dict[str, str] | None = None) -> bytes:
        """Sends a whole response and returns its body. A body of bytes is sent as it stands."""
        data = body if isinstance(body, bytes) else json.dumps(body, ensure_ascii=False).encode()
        headers = {"content-type": "application/json"} | (headers or {})
        if status >= 400 and self.server.gzip_errors:
            data = gzip.compress(data)
            headers["content-encoding"] = "gzip"
        headers["content-length"] = str(len(data))
        self.send_head(status, headers)
        self.wfile.write(data)
        return data

    def pause(self, turn: Turn, seen: Seen) -> None:
        """Waits as scripted, and notices a client that hangs up meanwhile."""
        seconds = 90 if turn.gate else turn.silence
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            if turn.gate and turn.gate.is_set():
                return
            readable, _, _ = select.select([self.connection], [], [], 0.01)
            if readable:
                raise ConnectionResetError

    def send_stream(self, turn: Turn, seen: Seen, events: list[dict]) -> None:
        """Sends events as a stream. Halfway, it pauses or hangs up as scripted."""
        frames = frames_of(events, seen.route, turn.wire)
        content_type = "text/event-stream; charset=utf-8"
        headers = {"content-type": content_type, "transfer-encoding": "chunked"}
        self.send_head(200, headers | self._reply_headers(seen))
        for at, frame in enumerate(frames):
            if at == len(frames) // 2:
                if turn.cut:
                    self.close_connection = True
                    return
                self.pause(turn, seen)
            seen.sent += frame
            if turn.wire == "bytewise":
                for byte in frame:
                    self._send_chunk(bytes([byte]))
            else:
                self._send_chunk(frame)
        self._send_chunk(b"")  # the end of the body

    def _send_chunk(self, data: bytes) -> None:
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
