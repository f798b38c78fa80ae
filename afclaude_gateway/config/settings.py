"""The settings in force, after the file and the variables have been read and checked."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, cast

from afclaude_translation import catalog
from afclaude_translation.errors import GatewayError
from afclaude_translation.prices import TypedPrice

from ..azure import places
from ..azure.endpoint import Endpoint, key_of
from ..azure.places import Boundary, Obstacle, Place
from ..azure.sign_in import SignIn

if TYPE_CHECKING:
    from afclaude_translation.shapes import Route

ApiSetting = Literal["auto", "anthropic", "responses", "chat", "openai", "embeddings"]


class Billing(NamedTuple):
    """What the budget takes from the settings of a target."""

    model: str = ""
    sku: str = ""
    region: str = ""
    price: TypedPrice | None = None


class Target(NamedTuple):
    """One deployment on one resource."""

    endpoint: Endpoint
    deployment: str
    model: str  # the underlying one, where a setting names it
    sku: str
    api: ApiSetting
    beta_policy: str
    body_policy: str
    sign_in: SignIn
    headers: dict[str, str]
    window: int | None
    price: TypedPrice | None
    region: str = ""
    tokens_per_minute: int | None = None
    routing: Literal["ordered", "balanced"] = "ordered"
    model_version: str = ""
    keep_cache: Literal["false", "claude", "true"] = "false"
    is_from_old_setup: bool = False  # of version 0.1, which chained tenants without asking
    users_billing: Billing | None = None  # set if a project's file describes it

    @property
    def key(self) -> str:
        """A name for the deployment that is the same wherever the settings list it."""
        return key_of(self.endpoint.identity, self.deployment)

    @property
    def can_chat(self) -> bool:
        """Whether it can hold a conversation."""
        return self.api not in catalog.STANDALONE_APIS

    @property
    def dialect(self) -> Route:
        """The API in which to ask it something."""
        return "messages" if self.can_chat else cast("Route", self.api)

    @property
    def boundary(self) -> Boundary | None:
        """Where the deployment may process data, if the settings say enough."""
        return self.place.boundary

    @property
    def place(self) -> Place:
        """Its tenant, its data boundary and its hosting."""
        sign_in = self.sign_in
        account = ""
        if self.endpoint.resource and sign_in.auth not in ("key", "none"):
            account = repr((sign_in.auth, sign_in.tenant, sign_in.subscription, sign_in.command))
        is_on_azure = places.hosting_of(self.model, self.model_version)
        tenant = sign_in.tenant if self.endpoint.resource or sign_in.auth != "none" else ""
        return Place(self.endpoint.identity, tenant, self.sku, self.region, is_on_azure, account)

    @property
    def keeps_cache(self) -> bool:
        """Whether Claude's prompt cache is refreshed there during a pause."""
        return self.keep_cache != "false"

    @property
    def keeps_gpt_cache(self) -> bool:
        """Whether GPT is asked to keep its cache for a day, which stores prompts for longer."""
        return self.keep_cache == "true"

    @property
    def secrets(self) -> list[str]:
        """The key and the headers' values, which go to its host alone."""
        return list(filter(None, [self.sign_in.api_key, *self.headers.values()]))

    @property
    def billing(self) -> Billing:
        """Only the user's own settings can change what the budget counts."""
        return self.users_billing or Billing(self.model, self.sku, self.region, self.price)

    def __str__(self) -> str:
        return f"{self.deployment} on {self.endpoint.origin_for(self.api)}"

    def limits(self, reported_model: str) -> catalog.ModelLimits:
        """Returns the underlying model's limits, with the window of the settings if one is set."""
        limits = catalog.limits_of(self.model or reported_model, self.sku)
        return limits._replace(window=self.window) if self.window else limits


class AppSettings(NamedTuple):
    """The section `AFClaude`. docs/settings.md describes each setting."""

    home: Path
    mode: str = "mcp"
    trace_dir: Path | None = None
    launch_port: int | None = None
    http_token: str = ""
    mcp_wait_seconds: float | None = None
    mcp_root: Path | None = None
    strict_tls: bool = True
    service_port: int = 5278
    daily_budget_usd: float | None = None


class Settings(NamedTuple):
    """All settings. A *model* is a name that clients ask for, with its targets in order."""

    models: dict[str, list[Target]]
    roles: dict[str, str]  # the model for each role
    sign_in: SignIn  # from the top level, for work that has no target yet
    app: AppSettings
    file: Path | None = None
    file_was_found: bool = False  # it was not named by the user, and so is not trusted
    judge: tuple[Target, ...] = ()  # always from the user's own settings
    auto_compact_window: int | None = None
    warnings: tuple[str, ...] = ()  # of settings that are not in force as they were written

    @property
    def chat_models(self) -> list[str]:
        """The models that can hold a conversation."""
        return [name for name, targets in self.models.items() if targets[0].can_chat]

    @property
    def targets(self) -> list[Target]:
        """Each deployment, once."""
        chains = (
            [self.judge, *self.models.values()] if self.file_was_found else self.models.values()
        )
        by_key = {target.key: target for chain in chains for target in chain}
        return list(by_key.values())

    def with_each_target(self, change: Callable[[Target], Target]) -> Settings:
        """Returns the settings with a change made to the targets of every model."""
        models = {name: list(map(change, targets)) for name, targets in self.models.items()}
        return self._replace(models=models)

    def model_named(self, name: str) -> str | None:
        """Returns the model that has this name in any letter case."""
        if name in self.models:
            return name
        for model in self.models:
            if model.lower() == name.lower():
                return model
        return None

    def find_model(
        self, asked: str, model_of: Callable[[Target], str] = lambda target: target.model
    ) -> str | None:
        """Returns the model with this name, or else with this deployment or underlying model."""
        asked = asked.removesuffix("[1m]")  # Claude Code's mark for a large window
        if not asked:
            return None
        if named := self.model_named(asked):
            return named
        names = list(dict.fromkeys([*self.roles.values(), *self.models]))  # role holders first
        for simplify in (str.lower, catalog.base_name):
            for name in names:
                first = self.models[name][0]
                if simplify(asked) in (simplify(model_of(first)), first.deployment.lower()):
                    return name
        for name in names:
            if any(target.deployment.lower() == asked.lower() for target in self.models[name]):
                return name
        return None

    def fallback_model(self, asked: str) -> str:
        """Returns the model of the role whose word is in a name, or else the default model."""
        if not self.models:
            raise not_configured_error()
        for role, model in self.roles.items():
            if role not in ("Default", "Judge") and role.lower() in asked.lower():
                return model
        return self.roles["Default"]

    def resolve(self, asked: str) -> str:
        """Returns the model that serves a name."""
        return self.find_model(asked) or self.fallback_model(asked)

    def role_leaves_place(self, holder: str, model: str) -> bool:
        """Returns whether a role's model would take work out of another model's place.

        The roles were chosen for the default model, so in its place they stand.
        """
        first = self.models[model][0]
        source = first.place
        if not first.model_version:  # only by a version does the user choose a hosting
            source = source._replace(is_on_azure=None)
        others = [self.models[name][0].place for name in (self.roles["Default"], holder)]
        return all(places.obstacle(source, each, must_be_sure=False) for each in others)

    def roles_for(self, model: str) -> dict[str, str]:
        """Returns the roles for work on a model, which takes those that would leave its place."""
        roles = dict(self.roles)
        for role, holder in self.roles.items():
            if role != "Judge" and self.role_leaves_place(holder, model):
                roles[role] = model
        return roles


def crossing_targets(targets: Sequence[Target]) -> list[tuple[Target, Obstacle]]:
    """Returns the targets that are known to lie outside the first one's place, and how."""
    crossing = []
    for target in targets[1:]:
        if obstacle := places.obstacle(targets[0].place, target.place, must_be_sure=False):
            crossing.append((target, obstacle))
    return crossing


def not_configured_error() -> GatewayError:
    """Returns the error for settings that have no model."""
    return GatewayError(
        "No deployment is configured.",
        "Run `afclaude setup` (with no terminal, `afclaude setup --yes`), "
        "or set Foundry__Endpoint and Foundry__Deployment.",
        code="settings",
    )
