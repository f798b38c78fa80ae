"""Takes out of an error's message whatever it may quote from a prompt. Pure.

A host quotes in any form: whole or cut, with or without quotation marks, escaped or not. So the
rule is about words. One stays if errors are usually made of it, if it names a field of the API, or
if it is nowhere in the request. Where the request is not at hand, only the first kind stays.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from afclaude_translation.jsonutil import JSON, to_text
from afclaude_translation.responses import references

REMOVED = "[prompt]"
ERROR_WORDS = frozenset(
    """
    a above accepted access account adaptive additional after again against all allowed also an and
    another answer answered anthropic any api are argument arguments array as assistant at audio
    authentication authorization auto available azure bad base64 be because been before below beta
    between block blocked blocks body boolean both budget but by bytes cache call calls can cannot
    capacity certificate character characters chat check choice claude closed code completion
    completions configured connection contain contains content context control could count current
    currently data decode default defer denied deployment deprecated description details dictionary
    did disabled dns do document does due duplicate each effort either element embeddings empty
    enabled encrypted end ended endpoint enum equal error exceed exceeded exceeds exist expected
    expired extra failed false field fields file filter filtered finished first fit followed
    following for forbidden format found foundry from function functions gave given got gpt greater
    has have header headers here high host however http id ids if image images immediately in
    include index input inputs instead instructions integer internal into invalid is issue it item
    items its json key large last later least length less limit list loading long longer low
    malformed management many match max maximum may media medium message messages metadata min
    minimal minimum minute missing mode model models more most must name new no non none not null
    number object of on one only openai operation option options or output overloaded parallel
    parameter parameters parse pattern pdf penalty per permission permitted please policy preview
    previous process processed processing prompt properties property provided proxy quota range rate
    reach read reason reasoning received reduce ref refused region request requested requests
    required requires resource response responses result resulted results retry role safety says
    schema search second seconds secret sent server service set should signature size small
    specified status stop store stream streaming strict string subscription summary supplied support
    supported supports system temperature tenant text than that the there these thinking this
    time timeout tls to token tokens too tool tools top total true try type types unable
    unauthorized unavailable unexpected unique unknown unrecognized unsupported url usage use used
    user using valid validation value values verified version was web were when which while window
    with without workspace wrong you your
    doesn don isn s t
    """.split()
)
# Within these, the keys and the numbers are the user's too.
_FREE_FORM_FIELDS = frozenset(
    "input output arguments metadata schema input_schema parameters input_examples headers".split()
)
_TEXT_FIELDS = ("text", "content", "input", "output", "system", "instructions")
_MIN_TEXT_LENGTH = 7
_MAX_WORD_LENGTH = 40  # a longer one is data
_ENCODED = re.compile(r"(data:[^,]{0,200},)?[A-Za-z0-9+/=_-]{1000}")
_QUOTATION = re.compile(r"""(?<!\w)(?:"[^"]*"|'[^']*'|`[^`]*`)""")
_LETTER = r"(?:[A-Za-z0-9\\%]|[^\x00-\x7f])"  # an escape is part of its word
_WORD = re.compile(rf"{_LETTER}+")
_TERM = re.compile(rf"{_LETTER}(?:\S*{_LETTER})?")  # words with no space between them
_INDEX = re.compile(r"(?<=[A-Za-z][.\[])\d{1,3}\b")  # as in messages.12 or input[12]
_NEIGHBOURS = re.compile(rf"{re.escape(REMOVED)}(?:[ ,]*{re.escape(REMOVED)})+")


class _Contents(NamedTuple):
    """What a request is made of."""

    field_words: set[str]
    whole_texts: list[str]  # of its messages
    values: list[str]


def remove_from(message: str, body: JSON | None) -> str:
    """Returns a message without what it may quote. `body` is the request, if that is at hand."""
    contents = _Contents(set(), [], [])
    _collect(body, "", contents)
    for text in contents.whole_texts:
        message = message.replace(text, REMOVED)
    is_whole_request = body is not None and not references.names_earlier_work(body)
    all_values = "\n".join(contents.values).lower()

    def may_be_quoted(match: re.Match[str]) -> bool:
        word = match[0].lower()
        if word in ERROR_WORDS or word in contents.field_words:
            return False
        if _INDEX.match(match.string, match.start()):
            return False
        is_plain = word.isascii() and word.isalnum() and len(word) <= _MAX_WORD_LENGTH
        return not is_plain or not is_whole_request or word in all_values

    def unless_quoted(term: re.Match[str]) -> str:
        """A term goes whole, since what is left of an address would not be known for one."""
        if any(map(may_be_quoted, _WORD.finditer(term[0]))):
            return REMOVED
        return term[0]

    message = _QUOTATION.sub(_unless_a_phrase, message)
    return _NEIGHBOURS.sub(REMOVED, _TERM.sub(unless_quoted, message))


def _unless_a_phrase(quotation: re.Match[str]) -> str:
    """A phrase may come from an attachment or an answer, or be made of usual words alone."""
    text = quotation[0]
    return f"{text[0]}{REMOVED}{text[-1]}" if len(text.split()) > 1 else text


def _collect(node: object, field: str, contents: _Contents) -> None:
    if isinstance(node, list):
        for item in node:
            _collect(item, "", contents)
    elif isinstance(node, dict) and field in _FREE_FORM_FIELDS:
        contents.values.append(to_text(node))
    elif isinstance(node, dict):
        for key, value in node.items():
            contents.field_words.update(key.lower().split("_"))
            _collect(value, key, contents)
    elif isinstance(node, str) and not _ENCODED.match(node):
        contents.values.append(node)
        if field in _TEXT_FIELDS and len(node) >= _MIN_TEXT_LENGTH:
            contents.whole_texts.append(node)
