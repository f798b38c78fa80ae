"""The type checker must reject each kind of mistake in the data between the translators."""

import re
import subprocess
import sys

from lab import ROOT

PLANTED = """
from afclaude_gateway.config.settings import Target
from afclaude_translation.model import Finish, UpstreamRequest, assert_never
from afclaude_translation.shapes import Block, ContentBlock, Message, TextBlock, ToolUseBlock
from afclaude_translation.usage import Usage

def mistakes(call: ToolUseBlock, block: Block, message: Message, target: Target) -> None:
    call["nmae"]  # wrong: a misspelt key
    call["text"]  # wrong: another block's key
    block["type"] == "tool_usage"  # wrong: a misspelt block type
    message["role"] = "asistant"  # wrong: a misspelt role
    Finish("end_trun", None, Usage(), "")  # wrong: a misspelt stop reason
    UpstreamRequest("respones", {})  # wrong: a misspelt route
    empty: TextBlock = {"type": "text"}  # wrong: a missing key
    call["id"] = 7  # wrong: a value of another type
    message["content"].append(message)  # wrong: a message where a block belongs
    target.deploymnet  # wrong: a misspelt setting

def forgets(block: ContentBlock) -> str:
    if block["type"] == "text":
        return block["text"]
    if block["type"] == "image":
        return "an image"
    assert_never(block)  # wrong: documents are not handled
"""


def test_mypy_rejects_every_planted_mistake(tmp_path):
    (tmp_path / "planted.py").write_text(PLANTED)
    command = [sys.executable, "-m", "mypy", "--strict", "--cache-dir", tmp_path / "cache"]
    done = subprocess.run(
        [*command, tmp_path / "planted.py"], cwd=ROOT, capture_output=True, text=True
    )
    rejected = {int(line) for line in re.findall(r"planted\.py:(\d+): error", done.stdout)}
    planted = {number for number, line in enumerate(PLANTED.split("\n"), 1) if "# wrong" in line}
    assert rejected == planted, done.stdout
