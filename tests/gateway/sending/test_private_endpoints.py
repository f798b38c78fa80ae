"""A resource whose private endpoint covers only some of its three host names."""

import pytest
from desk import Desk
from foundry.server import front_door

from afclaude_translation.errors import GatewayError

CLOSED = front_door(403, "403", "Public access is disabled. Please configure private endpoint.")


class PrivateDesk(Desk):
    """Notes the hosts that are called, and lets a request in at only one."""

    def __init__(self, route, typed, open_host):
        super().__init__(route, Foundry__Endpoint=f"https://one.{typed}.azure.com")
        self.hosts = []
        self.refuse_when(lambda seen: self.hosts[-1] != f"one.{open_host}.azure.com", CLOSED)

    async def send(self, origin, *arguments, **options):
        self.hosts.append(origin.host)
        return await super().send(origin, *arguments, **options)


def test_the_open_host_is_found_and_remembered():
    desk = PrivateDesk("responses", typed="services.ai", open_host="openai")
    desk.ask("hi")
    desk.ask("hi")
    assert desk.hosts == ["one.services.ai.azure.com", *["one.openai.azure.com"] * 2]


@pytest.mark.parametrize("route, named", [("messages", "services.ai"), ("chat", "openai")])
def test_a_denial_names_the_host_that_was_called_and_the_proxy(route, named):
    desk = PrivateDesk(route, typed="openai", open_host="none")
    with pytest.raises(GatewayError, match=f"access to one.{named}.azure.com.* NO_PROXY"):
        desk.ask("hi")
