"""The settings in force, after the file and the variables have been read and checked."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, cast

from afclaude_translation import catalog
from afclaude_translation.errors import GatewayError, quote
from afclaude_translation.jsonutil import digest
from afclaude_translation.prices import TypedPrice

from ..azure import places
from ..azure.endpoint import Endpoint, key_of
from ..azure.places import Boundary, Obstacle, Place
from ..azure.sign_in import SignIn

if TYPE_CHECKING:
    from afclaude_translation.shapes import Route

ApiSetting = Literal["auto", "anthropic", "responses", "chat", "openai", "embeddings"]

# What Claude Code asks for by itself. Such a name stands for a role, and is nobody's choice.
_STOCK_NAME = re.compile(
    r"(claude-([\d-]+-)?)?(?P<family>opus|sonnet|haiku|fable)((-\d+)+(-latest)?)?|default|opusplan|"
)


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
    is_unlisted: bool = False  # only a project's file names its resource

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
            account = digest(
                [sign_in.auth, sign_in.tenant, sign_in.subscription, sign_in.command], 16
            )
        tenant = sign_in.tenant if self.endpoint.resource or sign_in.auth != "none" else ""
        identity = self.endpoint.identity
        place = Place.of(identity, tenant, self.sku, self.region, self.model, self.model_version)
        return place._replace(account=account)

    @property
    def chosen_place(self) -> Place:
        """The place of a conversation on it. Only by a version does a user choose a hosting."""
        place = self.place
        if place.is_on_azure and not self.model_version:
            return place._replace(is_on_azure=None)
        return place

    def is_in_other_tenant(self, other: Target) -> bool:
        """Returns whether it is known to be in another tenant than some target."""
        return places.obstacle(self.place, other.place) is Obstacle.TENANT

    def is_within(self, boundaries: Sequence[Boundary]) -> bool:
        """Returns whether it is known to keep data within each of some boundaries."""
        if not boundaries:
            return True
        billing = self.billing  # the user's own word, or Azure's, and never a project's
        known = Place.of("", "", billing.sku, billing.region, billing.model, self.model_version)
        return places.is_within(known, billing.model, boundaries)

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


class Problem(NamedTuple):
    """Why settings that could be read may serve no request."""

    message: str
    hint: str


class Settings(NamedTuple):
    """All settings. A *model* is a name that clients ask for, with its targets in order."""

    models: dict[str, list[Target]]
    roles: dict[str, str]  # the model for each role
    sign_in: SignIn  # from the top level, for work that has no target yet
    app: AppSettings
    file: Path | None = None
    file_was_found: bool = False  # it was not named by the user, and so is not trusted
    judge: tuple[Target, ...] = ()  # always from the user's own settings
    has_judge: bool = False  # the user named one, though a boundary may leave it out
    auto_compact_window: int | None = None
    warnings: tuple[str, ...] = ()  # of settings that are not in force as they were written
    boundaries: tuple[Boundary, ...] = ()  # the user's and the project's, which all hold
    outside: Mapping[str, list[Target]] = {}  # what those leave out of each model
    unconfined: tuple[Target, ...] = ()  # every model's targets before those, for their prices
    stand_ins: Mapping[str, str] = {}  # the model for each name that a client may still have
    problem: Problem | None = None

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

    @property
    def unlisted_targets(self) -> list[Target]:
        """Those on a resource that only a project's file names."""
        chains = [*self.models.values(), *self.outside.values()]
        return [target for chain in chains for target in chain if target.is_unlisted]

    @property
    def regions(self) -> list[str]:
        """Those that the user's own settings, or Azure, give for the models."""
        chains = [*self.models.values(), *self.outside.values()]
        return [target.billing.region for chain in chains for target in chain]

    @property
    def is_empty(self) -> bool:
        """Whether nothing has been set up yet."""
        return not self.models and not self.outside

    @property
    def has_several_places(self) -> bool:
        """Whether a conversation on one model could leave its place by going to another."""
        heads = [self.models[name][0] for name in self.chat_models]
        sources = {target.chosen_place for target in heads}
        pairs = itertools.product(sources, {target.place for target in heads})
        return any(places.obstacle_for_conversation(*pair) for pair in pairs)

    def check_usable(self) -> None:
        """Raises GatewayError if these settings can serve no request."""
        if self.problem:
            raise GatewayError(*self.problem, code="settings").without_retry()
        if not self.models:
            raise GatewayError(
                "No deployment is configured.",
                "Set the variables Foundry__Endpoint and Foundry__Deployment, or let afclaude find "
                "yours (with no terminal, by `setup --yes`):\n  afclaude setup",
                code="settings",
            )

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
        for name, (first, *_) in self.outside.items():
            if name.lower() == asked.lower():  # its namesake in another tenant is not meant
                names = [one for one in names if not first.is_in_other_tenant(self.models[one][0])]
        for simplify in (str.lower, catalog.base_name):
            for name in names:
                first = self.models[name][0]
                if simplify(asked) in (simplify(model_of(first)), first.deployment.lower()):
                    return name
        for name in names:
            if any(target.deployment.lower() == asked.lower() for target in self.models[name]):
                return name
        return None

    def model_for_stock_name(self, asked: str) -> str | None:
        """Returns the model of the role that one of Claude Code's own names stands for."""
        match = _STOCK_NAME.fullmatch(asked.lower().removesuffix("[1m]"))
        if match is None:
            return None
        return self.roles.get((match["family"] or "").title(), self.roles["Default"])

    def guess_model(self, asked: str) -> str:
        """Returns the model that would serve any name, if all lay in one place."""
        if found := self.find_model(asked) or self.stand_in_for(asked):
            return found
        for role, model in self.roles.items():
            if role not in ("Default", "Judge") and role.lower() in asked.lower():
                return model
        return self.roles["Default"]

    def stand_in_for(self, asked: str) -> str | None:
        """Returns the model that takes the work of one which a boundary or a project replaces."""
        return self.stand_ins.get(asked.lower().removesuffix("[1m]"))

    def resolve(self, asked: str) -> str:
        """Returns the model that a user means by a name, or raises GatewayError."""
        self.check_usable()
        if found := self.find_model(asked):
            return found
        if error := self.outside_error(asked):
            raise error
        if found := self.stand_in_for(asked) or self.model_for_stock_name(asked):
            return found
        if self.has_several_places:
            raise GatewayError(
                f"No model is named {quote(asked)}, and yours are in different places, so no other "
                "answers for it.",
                f"Choose among {', '.join(self.chat_models)}.",
                code="model_not_found",
                param="model",
            ).without_retry()
        return self.guess_model(asked)

    def outside_error(self, asked: str) -> GatewayError | None:
        """Returns the error for a name, if that of a model which the boundary leaves out."""
        wholly = {name: each for name, each in self.outside.items() if name not in self.models}
        left_out = self._replace(models=wholly, roles={})
        name = left_out.model_named(asked.removesuffix("[1m]"))
        if name is None and self.model_for_stock_name(asked) is None:
            name = left_out.find_model(asked)
        if name is None:
            return None
        return GatewayError(
            f"{name} is not known to process data within the Boundary ({self.boundary_names}).",
            f"Choose among {', '.join(self.chat_models)}.",
            code="model_not_found",
            param="model",
        ).without_retry()

    @property
    def boundary_names(self) -> str:
        """The boundaries, for a message."""
        return " and ".join(map(str, self.boundaries))

    def keeps_place(self, place: Place, model: str) -> bool:
        """Returns whether a model may take work from a conversation in a place.

        The user chose the roles for the default model, so in its place they stand.
        """
        if not places.obstacle_for_conversation(place, self.models[model][0].place):
            return True
        return self.is_role_that_stands(place, model)

    def is_role_that_stands(self, place: Place, model: str) -> bool:
        """Returns whether the user gave a model a role for conversations in a place."""
        default = self.models[self.roles["Default"]][0]
        holders = [name for role, name in self.roles.items() if role != "Judge"]
        is_users_choice = model in holders and default.users_billing is None
        return is_users_choice and not places.obstacle_for_conversation(place, default.place)

    def roles_for(self, model: str) -> dict[str, str]:
        """Returns the roles for work on a model, which takes those that would leave its place."""
        roles = dict(self.roles)
        for role, holder in self.roles.items():
            if role != "Judge" and not self.keeps_place(self.models[model][0].chosen_place, holder):
                roles[role] = model
        return roles


def crossing_targets(targets: Sequence[Target]) -> list[tuple[Target, Obstacle]]:
    """Returns the targets that are known to lie outside the first one's place, and how."""
    crossing = []
    for target in targets[1:]:
        if obstacle := places.obstacle(targets[0].place, target.place, must_be_sure=False):
            crossing.append((target, obstacle))
    return crossing
