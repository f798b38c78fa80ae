"""A strict stand-in for an Azure AI Foundry resource.

It is written from vendors' documents and public bug reports. It refuses what Azure is known to
refuse and answers with scripted turns. It is not Azure.
"""

from .az import FakeAz
from .model import Call, Deployment, Refusal, Search, Seen, Text, Thought, Turn
from .server import Foundry
from .tunnel import Tunnel

__all__ = [
    "Call",
    "Deployment",
    "FakeAz",
    "Foundry",
    "Refusal",
    "Search",
    "Seen",
    "Text",
    "Thought",
    "Tunnel",
    "Turn",
]
