"""The real gateway, started and stopped as its commands do it."""

import asyncio
import contextlib
import time
from unittest import mock

from afclaude_gateway.azure import tokens
from afclaude_gateway.azure.token_providers import Token
from afclaude_gateway.config import listed_resources, loader
from afclaude_gateway.net import server
from afclaude_gateway.proxy import dispatcher
from afclaude_gateway.server.access import AccessPolicy
from afclaude_gateway.server.gateway import Gateway
from afclaude_gateway.sessions import client_folders

from .account import Process
from .pipe import Port, Program

TOKEN = "the-token-of-the-gateways"


class Az:
    """Gives tokens that name their tenant."""

    def __init__(self, sign_in):
        self._tenant = sign_in.tenant

    async def fetch(self, scope):
        return Token(f"token-for-{self._tenant}", time.time() + 3600)


class Uplink:
    """Stands in for the HTTP client of one process, and knows the tasks that use it."""

    def __init__(self, cloud):
        self.tasks = []
        self._cloud = cloud

    def send(self, *arguments, **options):
        self.tasks.append(asyncio.current_task())
        return self._cloud.send(*arguments, **options)

    def close(self):
        pass


class Runner:
    """Keeps a gateway running: the service, or an `afclaude --http` started in a folder."""

    def __init__(self, command, folder, cloud):
        self.command = command
        self.folder = folder
        self.port = Port()
        self.is_up = asyncio.Event()
        self._cloud = cloud

    @property
    def is_service(self):
        return self.command == "service"

    async def start(self):
        self.process = Process(self.command)
        self._uplink = Uplink(self._cloud)
        access = AccessPolicy(TOKEN, is_loopback_only=True)
        listener = server.Listener(self.port, "127.0.0.1", 5278 if self.is_service else 5277)
        with mock.patch.object(dispatcher, "Client", lambda strict_tls: self._uplink):
            self._gateway = Gateway(self._load(), access, listener, self.command, reload=self._load)
        await self._gateway.__aenter__()
        self.is_up.set()

    async def stop(self):
        """Ends the running requests, and the background work, as the end of a process would."""
        self.is_up.clear()
        self.process.stopped_at = time.monotonic()
        await self._gateway.stop(0)
        for task in self._uplink.tasks:
            task.cancel()
        await asyncio.sleep(0.001)
        await self._gateway.__aexit__()

    async def restart(self, account):
        while not self.is_up.is_set():
            await self.is_up.wait()
        account.note(f"{self.command} restarts")
        await self.stop()
        await self.start()

    def give_token(self, folder):
        """A connected client runs `afclaude token` in its folder."""
        if self.is_service:
            with contextlib.chdir(folder.path):
                client_folders.note_current()

    def _load(self):
        return loader.load(None, folders=[] if self.is_service else [self.folder.path])


@contextlib.contextmanager
def surroundings():
    """Replaces az, Azure's list of resources, and the system's table of connections."""
    tokens.credential_for.cache_clear()
    tokens._token_cache.cache_clear()
    with (
        mock.patch.dict(tokens._PROVIDERS, az=Az),
        mock.patch.object(listed_resources, "ask_azure", _list_nothing),
        mock.patch.object(server, "Peer", Program),
    ):
        yield


async def _list_nothing(*_):
    pass
