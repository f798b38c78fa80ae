"""A shared gateway: two copies behind nginx, and a managed identity."""

import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from foundry import Call, Text, Thought, Turn
from foundry.az import make_token
from foundry.model import TENANT
from lab import ROOT, free_port, listening, posix_only, program, wait_for
from wire import THINK, Gateway, assistant, events_in, fold, result, text_of, tool, user


def nginx_as_documented(lab, copies):
    """Starts nginx in front of two gateways, with the docs' example on free ports and no TLS."""
    port = free_port()
    page = (ROOT / "docs/networks.md").read_text("utf-8")
    example = re.search(r"```nginx\n(.*?)```", page, re.S)[1]
    example = re.sub(r" *ssl_certificate.*\n", "", example)
    example = example.replace("443 ssl", f"127.0.0.1:{port}")
    ports = {":5277": copies[0].port, ":5279": copies[1].port}
    example = re.sub(r":527[79]", lambda found: f":{ports[found[0]]}", example)
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    folders = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    (lab.folder / "nginx.conf").write_text(
        "user root;"  # one process that starts as root would hand its folders to another user
        "daemon off; master_process off; pid pid; events {} "
        f"http {{ access_log off; {folders} {example} }}"
    )
    command = [program("nginx"), "-e", "stderr", "-p", lab.folder, "-c", "nginx.conf"]
    lab.listen(command, lab.env(), port)
    return Gateway(port, "cedar")


@posix_only
def test_two_copies_serve_one_conversation_in_turns_and_drain(lab, foundry):
    copies = [lab.serve("cedar", Foundry__Api="responses") for _ in range(2)]
    front = nginx_as_documented(lab, copies)
    prompt = foundry.script(Turn(Thought("hmm"), Call("lookup", {"key": "k"})))
    history = [user(prompt)]
    for _ in range(4):
        content = front.ask(*history, tools=[tool()], **THINK)["content"]
        history += [assistant(*content), user(result(content[-1]["id"]))]
    turns = foundry.accepted(prompt)
    tokens = [seen.headers["authorization"] for seen in turns]  # each copy has its own
    assert tokens[0] == tokens[2]
    assert tokens[1] == tokens[3]
    assert tokens[0] != tokens[1]
    assert len(turns[-1].parts("reasoning")) == 3

    gate = threading.Event()
    slow_prompt = foundry.script(Turn(Text("a" * 200), gate=gate))
    draining = copies[0]
    with front.open("/v1/messages", front.body(slow_prompt, stream=True)) as response:
        draining.process.terminate()
        wait_for(lambda: not listening(draining.port))
        for _ in range(2):
            assert text_of(front.ask("hi")) == "OK"
        assert draining.process.poll() is None
        gate.set()
        message = fold(list(events_in(response)))
        assert text_of(message) == "a" * 200
    assert draining.process.wait(60) == 0


class IdentityEndpoint(BaseHTTPRequestHandler):
    """Stands in for App Service's identity endpoint."""

    def do_GET(self):
        (resource,) = parse_qs(urlsplit(self.path).query)["resource"]
        token = {
            "access_token": make_token(resource, TENANT, 3600),
            "expires_on": str(int(time.time()) + 3600),
            "resource": resource,
            "token_type": "Bearer",
        }
        self.send_response(200 if self.headers["x-identity-header"] == "shared" else 400)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(token).encode())


def test_a_managed_identity(lab):
    endpoint = ThreadingHTTPServer(("127.0.0.1", 0), IdentityEndpoint)
    lab.servers.append(endpoint)
    threading.Thread(target=endpoint.serve_forever, daemon=True).start()
    env = {
        "Foundry__Auth": "identity",
        "IDENTITY_ENDPOINT": f"http://127.0.0.1:{endpoint.server_port}/",
        "IDENTITY_HEADER": "shared",
    }
    assert "pip install azure-identity" in lab.serve("cedar", **env).post("hi").error_message
    lab.command = lab.with_extras
    assert text_of(lab.serve("cedar", **env).ask("hi")) == "OK"
    assert lab.az.token_calls == []
