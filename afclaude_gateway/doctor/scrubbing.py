"""Takes what is the user's out of a text for the bug report."""

from __future__ import annotations

import contextlib
import os
import re

from afclaude_translation import catalog, model_table
from afclaude_translation.errors import GatewayError, redact

from ..config.settings import Settings
from ..net import http_proxy
from ..state.quoted_words import ERROR_WORDS
from ..system import secrets

_MAX_LENGTH = 600
_MIN_HIDDEN_LENGTH = 7  # a shorter value may be an ordinary word
# As a name, such a word gives nobody away, and a reply that lost it could not be replayed.
_API_WORDS = ERROR_WORDS | frozenset(
    "added chunk completed created delta done part ping progress start turn".split()
)
_NEWER_MODEL = re.compile(r"(claude-(opus|sonnet|haiku|fable)|gpt)-[\d.-]+")
_PRIVATE = re.compile(
    r"\w+://\S+|/subscriptions/\S+|\S+@\S+"  # URLs, resource ids and user names
    r"|(?<![\w.])([a-z]:\\|~?/(home|Users|tmp|etc|opt|usr|var|root)/)\S+"  # local files
    r"|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[\w+/=-]{48,}|\b[0-9a-f]{24,}\b"  # ids and keys
    r"|\b[a-z]+[_-](?=[a-z]*\d)(?=\d*[a-z])[a-z0-9]{12,}\b"  # ids with a prefix, such as req_
    r"|\b\d{1,3}(\.\d{1,3}){3}\b|\b([0-9a-f]{0,4}:){3,7}[0-9a-f]{1,4}\b"  # addresses
    r"|\b[a-z][\w.-]*:\d{2,5}\b"  # any host with its port
    # Host names. No field of a request ends like one.
    r"|\b([\w-]+\.)+(com|net|org|gov|edu|cloud|dev|app|corp|local|internal|(?!id)[a-z]{2})\b",
    re.IGNORECASE,
)


class Scrubber:
    """Knows the user's names, and the values that one report has hidden."""

    def __init__(self, names: set[str]) -> None:
        telling = [name for name in names if name and name.lower() not in _API_WORDS]
        self._names = sorted(telling, key=len, reverse=True)
        self._stand_ins: dict[str, str] = {}

    def hide(self, value: str) -> str:
        """Returns a stand-in for a value, which is the same each time."""
        if not value:
            return value
        return self._stand_ins.setdefault(value, f"hidden_{len(self._stand_ins) + 1}")

    def scrub_term(self, text: str) -> str:
        """Removes the user's names, and whatever looks like an address, an id or a key."""
        text = _PRIVATE.sub("[removed]", secrets.mask(redact(text)))
        for name in self._names:
            text = re.sub(rf"(?i)(?<![a-z0-9]){re.escape(name)}(?![a-z0-9])", "[name]", text)
        return text[:_MAX_LENGTH]

    def scrub(self, message: str) -> str:
        """Removes the hidden values too, since a message may repeat any of them."""
        for value in sorted(self._stand_ins, key=len, reverse=True):
            if len(value) >= _MIN_HIDDEN_LENGTH and value.lower() not in _API_WORDS:
                message = message.replace(value, "[removed]")
        return self.scrub_term(message)


def names_in(settings: Settings) -> set[str]:
    """Returns the names by which the user, or their company, could be known."""
    names = {*settings.models, os.path.basename(os.path.expanduser("~"))}
    for target in settings.targets:
        host = target.endpoint.origin.host
        names |= {target.deployment, host, host.partition(".")[0], *target.headers.values()}
        names |= {target.sign_in.tenant, target.sign_in.subscription}
        names.add(target.endpoint.given_base.rpartition("/projects/")[2])
        with contextlib.suppress(GatewayError):
            if proxy := http_proxy.proxy_for(target.endpoint.origin):
                names.add(proxy.origin.host)
    return names


def public_name(model: str) -> str | None:
    """Returns a model's name if that is a vendor's. Any other could be the company's own."""
    name = catalog.table_name(model)
    return name if name in model_table.LIMITS or _NEWER_MODEL.fullmatch(name) else None
