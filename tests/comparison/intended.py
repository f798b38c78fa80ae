"""Every way in which a client is meant to behave differently through afclaude, and why.

A row gives the runs, the fact, its value alone, its value through afclaude, and the reason. Keep a
row as narrow as the difference. One that covers nothing fails the comparison too.
"""

from .differences import ABSENT, Intended

_ON_HAIKU = "claude-code, *, work on claude-haiku-4-5"
_KEEPS_TOOL_SEARCH = (
    "This deployment refuses `defer_loading`. Alone, Claude Code then sends every tool. afclaude "
    "leaves out only that field, so tools still load when they are searched for."
)

TABLE = [
    # What is contacted, and what is sent.
    Intended(
        "*",
        "hosts: management.azure.com:443",
        ABSENT,
        "contacted",
        "`setup` asks Resource Manager for the deployments. It sends no content.",
    ),
    Intended(
        "*",
        "headers: user-agent",
        "*",
        '"afclaude/*"',
        "afclaude makes the request, and says so.",
    ),
    Intended(
        "claude-code, *",
        "headers: {accept,anthropic-dangerous-*,x-app,x-claude-code-session-id,x-stainless-*}",
        "*",
        ABSENT,
        "They describe the client and its machine. The session's id is in the body too.",
    ),
    Intended(
        "codex, *",
        "headers: {accept,originator,session-id,thread-id,x-client-request-id,x-codex-window-id,"
        "x-codex-turn-metadata}",
        "*",
        ABSENT,
        "They describe the client. Its ids and the key of its cache are in the body too.",
    ),
    Intended(
        "codex, *",
        "headers: x-codex-{exclude,exclude-stream-fields}",
        "*",
        ABSENT,
        "They ask for fewer fields in the reply, which changes nothing for the model.",
    ),
    Intended(
        "claude-code, *",
        "fields: metadata.user_id.cc_entrypoint",
        ABSENT,
        '"sdk-cli"',
        "Claude Code itself tells a gateway how it was started.",
    ),
    Intended(
        "claude-code, launched, *",
        "{instructions,history}: * | - claude: Catch-all *",
        "present",
        ABSENT,
        "This agent belongs to the agent view, whose workers would outlive the private gateway.",
    ),
    Intended(
        "codex, *",
        "tools: *[functions].description",
        '""',
        '"functions"',
        "Azure refuses a namespace with an empty description.",
    ),
    Intended(_ON_HAIKU, "tools: *", "*", ABSENT, _KEEPS_TOOL_SEARCH),
    Intended(
        _ON_HAIKU,
        "tools: *[{ToolSearch,DeferredToolPlaceholder}]*",
        ABSENT,
        "*",
        _KEEPS_TOOL_SEARCH,
    ),
    Intended(_ON_HAIKU, "fields: beta advanced-tool-use-*", ABSENT, "*", _KEEPS_TOOL_SEARCH),
    Intended(
        _ON_HAIKU,
        "history: 0.content[{8,9}].*",
        "*",
        "*",
        "Alone, a reminder that tool search has ended comes before the user's words.",
    ),
    # Compaction.
    Intended(
        "codex, *, full window",
        "compaction: done by",
        "server",
        "client",
        "The server's summary is sealed for one resource. Codex's own is text, so the chat can "
        "still fail over, or move to another model.",
    ),
    Intended(
        "codex, *",
        "headers: x-codex-beta-features",
        '"remote_compaction_v2"',
        ABSENT,
        "It belongs to compaction on the server.",
    ),
    # Errors after which afclaude does better.
    Intended(
        "codex, *, {429 with no wait,refused thinking,refused picture}",
        "outcome",
        "fails *",
        "finishes",
        "afclaude waits, or leaves out the one part that is refused.",
    ),
    Intended(
        "claude-code, *, deleted deployment",
        "outcome",
        "fails in other words",
        "fails in Azure's words",
        "Claude Code discards the text of a 404, so afclaude gives it another status.",
    ),
    Intended(
        "claude-code, *, missing role",
        "outcome: client retries",
        "yes",
        "no",
        "No retry brings a role, so afclaude names it at once.",
    ),
    Intended(
        "claude-code, *, {missing role,wrong tenant}",
        "outcome: refused requests",
        "*",
        "1",
        "Sending these again cannot help.",
    ),
    Intended(
        "codex, *, overflow",
        "outcome: {client retries,billed requests}",
        "{yes,3}",
        "{no,2}",
        "Azure gives the reason after the failure. Alone, Codex misses it and sends all again.",
    ),
    Intended(
        "claude-code, *, refused picture",
        "history: 3.content[0].content[0].text",
        '"[Image removed*',
        '"[An attached image was left out*',
        "afclaude leaves the picture out before Claude Code has to, with a note of its own.",
    ),
    # Errors on which afclaude spends more, or gives up sooner.
    Intended(
        "*, lasting 429",
        "outcome: refused requests",
        "2",
        "*",
        "afclaude waits and tries again itself, before the client does.",
    ),
    Intended(
        "*, unknown 400",
        "outcome: refused requests",
        "*",
        "*",
        "afclaude looks for the refused field by experiment, each time that the client asks.",
    ),
    Intended(
        "codex, *, firewall",
        "outcome: refused requests",
        "2",
        "6",
        "A private endpoint may cover only one of the resource's three hosts, so each is tried.",
    ),
    Intended(
        "codex, *, wrong tenant",
        "outcome: {client retries,refused requests}",
        "{no,1}",
        "{yes,2}",
        "afclaude makes this a 403 that names the fix, and Codex retries every 403.",
    ),
    Intended(
        "codex, *, filtered output",
        "outcome",
        "finishes",
        "fails in other words",
        "Alone, Codex repeats a filtered turn up to five times, and pays for each. This filter "
        "relents, but one need not, so afclaude ends the turn and names the filter.",
    ),
]
