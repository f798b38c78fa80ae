"""The main limits on size, count and time. docs/security.md lists the same figures."""

KB = 2**10
MB = 2**20

HEAD_BYTES = 64 * KB  # a bearer token with many group claims stays under 16 KB
BODY_BYTES = 64 * MB  # twice what Anthropic's own API takes; also unzipped, and for an MCP line
RESPONSE_BYTES = 256 * MB  # the largest batch of embeddings is about 140 MB
EVENT_BYTES = 32 * MB  # the last Responses event repeats the whole response, images included
NESTING = 200  # deep enough for any schema, and far from Python's recursion limit
BRACKETS = 2_000_000  # each may open a list or an object, which is twenty times larger once parsed
CONNECTIONS = 1000
IDLE_SOCKETS_PER_HOST = 32
CONFIG_BYTES = 1 * MB
CLIENT_FILE_BYTES = 64 * MB  # a client's file that afclaude edits; .claude.json holds history too

SENDER_SECONDS = 30  # for a request's head, and the allowance that its body starts with
SENDER_BYTES_PER_SECOND = 16 * KB
KEEP_ALIVE_SECONDS = 200  # under the four minutes after which Azure's load balancers drop a flow
CONNECT_SECONDS = 10  # for each address, and again for a proxy's answer and for TLS
UNACKNOWLEDGED_SECONDS = 30  # for data that the network does not deliver
PROBE_SECONDS = 20  # for a minimal request; after that the client's own is tried
FAILOVER_SECONDS = 45  # for the headers of a stream, when another target could serve it
SILENCE_SECONDS = 900  # long reasoning sends nothing for minutes; there is no limit on the total
GRACE_SECONDS = 2  # for the tail of a stream whose outcome is known, or of a refused request
PING_SECONDS = 10
QUEUE_SECONDS = 10  # for quota; a longer wait is left to the client, which can show it
DRAIN_SECONDS = 25  # inside the 30 s that Kubernetes allows after SIGTERM
SERVICE_DRAIN_SECONDS = 900  # a service that is stopped or replaced holds nobody up

ATTEMPTS = 16  # for one client request; a first request to an older model needs about six
ADJUSTMENTS = 64  # for one route of one deployment
ADJUSTMENT_SECONDS = 7 * 86400  # deployments gain features
REASONING_CACHE_BYTES = 32 * MB  # for clients that do not send reasoning or items back
CONVERSATION_BYTES = 32 * MB  # kept for `previous_response_id`; Claude takes no larger request
ALL_CONVERSATIONS_BYTES = 128 * MB
KEPT_REQUEST_BYTES = 64 * MB  # of the turns whose caches are kept; about 16 million tokens
KEPT_REQUEST_SECONDS = 4 * 3600  # few pauses that are longer ever end
JUDGE_SECONDS = 45  # for all the verdicts of one reply
VERDICTS_IN_FLIGHT = 8  # the budget cannot count one until it has ended
TYPED_CHARACTERS = 16_000_000  # that the judge remembers, of all sessions together

LOG_BYTES = 1 * MB
USAGE_DAYS = 400  # a year, and the month to compare with
USAGE_ROWS_PER_DAY = 300  # of daily totals; past it, the smallest sessions are added together
UNWRITTEN_RECORDS = 1000  # of usage, while the disk is full; past it, they are added up

MCP_FILES = 100
MCP_FILE_BYTES = 16 * MB  # all of one call's files; as base64 they still fit Anthropic's 32 MB
MCP_CALLS = 32
MCP_THREADS = 16
MCP_THREAD_EXCHANGES = 20
MCP_THREAD_BYTES = 24 * MB
MCP_ANSWER_SECONDS = 600
