"""A running gateway. `--http`, `launch`, `exec` and the service are all this one."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from afclaude_translation.jsonutil import Output

from ..config import sources
from ..config.reloading import SettingsWatcher
from ..config.settings import Settings, Target
from ..net.server import Exchange, Listener, Server
from ..proxy.dispatcher import Dispatcher, SettingsChooser
from ..proxy.repositories import Repositories
from ..sessions.session import Sessions
from ..status.registry import Registration
from ..system import files
from .access import AccessPolicy
from .routes import HttpEndpoint, Router

_PUBLISH_SECONDS = 0.5


class Gateway:
    """Serves a socket, and keeps its entry for `afclaude status`. Use it in `async with`."""

    def __init__(
        self,
        settings: Settings,
        access: AccessPolicy,
        listener: Listener,
        command: str,
        *,
        project: str = "",
        more_endpoints: Sequence[HttpEndpoint] = (),
        reload: Callable[[], Settings] | None = None,
        settings_for: SettingsChooser | None = None,
    ) -> None:
        """`command` says how it was started, such as "launch", and `project` where.

        `reload` gives the settings anew, after their file was edited.
        """
        is_service = command == "service"
        project_files = [] if is_service else sources.possible_files_for(Path.cwd())
        repositories = Repositories(is_service, project_files)
        watcher = SettingsWatcher(reload, project_files) if reload else None
        self._registration: Registration | None = None  # while it accepts requests
        self._publishing: asyncio.TimerHandle | None = None
        self.dispatcher = Dispatcher(
            settings,
            sessions=Sessions(project, may_look_at_folders=access.is_loopback_only),
            on_change=self._publish_soon,
            settings_for=settings_for or repositories.settings_for,
            needs_folders=is_service,
            changed_settings=watcher.changed_settings if watcher else lambda _: None,
        )
        self.router = Router(self.dispatcher, access, more_endpoints, redirects=is_service)
        self.url = listener.url
        self._listener = listener
        self.token = access.token
        self._command = command
        self._server = Server(self._serve)

    async def __aenter__(self) -> Gateway:
        self._registration = Registration(files.home_folder())
        self._publish()
        await self._server.start(self._listener)
        return self

    async def __aexit__(self, *_: object) -> None:
        with self.dispatcher:
            await self.stop(0)

    def stop_accepting(self) -> None:
        """Frees the port, and leaves the list of running gateways."""
        if self._registration:
            self._registration.close()
        self._registration = None
        self._server.stop_accepting()

    async def stop(self, seconds: float) -> None:
        """Stops, after giving running requests some time."""
        self.stop_accepting()
        await self._server.stop(seconds)

    async def _serve(self, exchange: Exchange) -> None:
        self.dispatcher.look_for_new_settings()
        await self.router(exchange)

    def _publish_soon(self, is_urgent: bool) -> None:
        if self._publishing and is_urgent:
            self._publishing.cancel()
        if is_urgent or self._publishing is None:
            delay = 0 if is_urgent else _PUBLISH_SECONDS
            self._publishing = asyncio.get_running_loop().call_later(delay, self._publish)

    def _publish(self) -> None:
        self._publishing = None
        if self._registration is None:
            return
        targets = [self._describe(target) for target in self.dispatcher.settings.targets]
        self._registration.publish(
            {
                "pid": os.getpid(),
                "url": self.url,
                "command": self._command,
                "time": time.time(),
                "targets": targets,
                "warnings": self.dispatcher.notices.warnings,
            }
        )

    def _describe(self, target: Target) -> Output:
        """Times are given as seconds from now, so that a reader can tell what still holds."""
        now = time.monotonic()
        (candidate,) = self.dispatcher.deployments.candidates_for([target])
        state = self.dispatcher.scheduler.state_of(candidate, now)
        return {
            "deployment": target.deployment,
            "endpoint": str(target.endpoint),
            "model": self.dispatcher.deployments.model_of(target) or None,
            "region": target.region or None,
            "failing_seconds": state.failing_until - now,
            "throttled_seconds": state.throttled_seconds(now),
            "tokens_per_minute": state.quota.limit(now),
            "tokens_left": state.quota.level(now),
            "problem": self.dispatcher.notices.problems.get(target.key),
            "adjustments": self.dispatcher.notices.changes_for(target),
            "repairs": self.dispatcher.notices.repairs.get(target.key, {}),
        }
