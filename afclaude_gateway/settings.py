"""Finds the settings file, lays the variables over it, and builds the models that requests are sent to."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from afclaude_bridge import Destination
from afclaude_dialects import catalog
from afclaude_dialects.catalog import ROLES
from afclaude_dialects.errors import Fault

from . import config_keys, config_tree, home
from .azure.endpoint import Endpoint
from .azure.tokens import SignIn
from .config_tree import Entry, Tree

_TOP_LEVEL = {name.lower(): name for name in ("Foundry", "AFClaude", *config_keys.FOUNDRY)}
_TOP_LEVEL |= {name.lower(): f"AFClaude__{name}" for name in config_keys.AFCLAUDE}


class Target(NamedTuple):
    """One deployment on one resource."""

    endpoint: Endpoint
    deployment: str
    model: str  # the underlying one, where a setting names it
    api: str
    beta_policy: str
    body_policy: str
    sign_in: SignIn
    headers: dict[str, str]
    window: int | None
    price: dict[str, float] | None
    sku: str = ""

    def destination(self, route: str, issuer: str) -> Destination:
        return Destination(route, self.deployment, issuer, self.beta_policy, self.body_policy)

    def limits(self, reported_model: str) -> catalog.ModelLimits:
        """Returns the underlying model's limits, with the window from the settings if one is set."""
        limits = catalog.limits_of(self.model or reported_model, self.sku)
        return limits._replace(window=self.window or limits.window)

    @property
    def key(self) -> str:
        return f"{self.endpoint.identity} {self.deployment}"

    def __str__(self) -> str:
        return f"{self.deployment} on {self.endpoint.origin}"


class Settings(NamedTuple):
    models: dict[str, list[Target]]
    roles: dict[str, str]
    sign_in: SignIn  # from the top level, for work that has no target yet
    home: Path
    own: dict[str, Any]  # the AFClaude section
    file: Path | None
    file_was_found: bool  # in the current folder, and so not trusted
    tree: Tree

    def option(self, group: str, name: str, default: Any = None) -> Any:
        return self.own.get(group, {}).get(name, default)

    def model_named(self, name: str) -> str | None:
        return name if name in self.models else next((known for known in self.models if known.lower() == name.lower()), None)

    def find_model(self, asked: str, underlying: Callable[[Target], str]) -> str | None:
        """Returns the model that has this name, else this deployment or underlying model first."""
        asked = asked.removesuffix("[1m]")
        if named := self.model_named(asked):
            return named
        if not asked:
            return None
        names = list(dict.fromkeys([*self.roles.values(), *self.models]))  # role holders first
        for simplify in (str.lower, catalog.base_name):
            for name in names:
                first = self.models[name][0]
                if simplify(asked) in (simplify(underlying(first)), first.deployment.lower()):
                    return name
        return None

    def resolve(self, asked: str, underlying: Callable[[Target], str] = lambda target: target.model) -> str:
        """Returns the model that `find_model` finds, else the role's whose word is in the name, else the default."""
        if not self.models:
            raise not_configured()
        role = next((role for role in self.roles if role.lower() in asked.lower() and role != "Default"), "Default")
        return self.find_model(asked, underlying) or self.roles[role]

    @property
    def chat_models(self) -> list[str]:
        return [name for name, targets in self.models.items() if targets[0].api != "embeddings"]


def not_configured() -> Fault:
    cure = "Run `afclaude setup` (with no terminal, `afclaude setup --yes`), or set Foundry__Endpoint and Foundry__Deployment."
    return Fault("No deployment is configured.", cure, code="settings")


def load(config: str | None, environment: Mapping[str, str] = os.environ, *, for_setup: bool = False) -> Settings:
    """`setup` is the cure for a missing file and for models that do not add up, so for it those are no errors."""
    config = None if for_setup and config and not os.path.exists(os.path.expanduser(config)) else config
    folder = home.chosen(environment)
    file, found, tree = _file(config, folder)
    for path, entry in config_tree.variables(environment):
        if len(path) > 3 and path[1].lower() == "models":
            _spell_out(tree["foundry"].value, path[2].lower())
        config_tree.put(tree, path, entry)
    own = config_keys.read(tree["afclaude"], config_keys.AFCLAUDE, "AFClaude__")
    top = config_keys.read(tree["foundry"], config_keys.FOUNDRY, "Foundry__") | {"AzPath": own.get("AzPath", "")}
    settings = Settings({}, {}, _sign_in(top), own.get("Home", folder), own, file, found, tree)
    if not for_setup:
        settings.models.update(_models(top, tree["foundry"]))
        settings.roles.update(_roles(settings, top, environment))
    return settings


def _spell_out(foundry: Tree, name: str) -> None:
    """Turns a model's short forms into a list of targets, so that a variable can change one key of it."""
    if "models" in foundry and name in (models := config_keys.section(foundry["models"])):
        models[name] = models[name]._replace(value=chain_of(models[name]))


def mode(config: str | None) -> str:
    """AFClaude__Mode, even among bad settings: each mode reports those in its own way."""
    try:
        return str(load(config, for_setup=True).own.get("Mode", "mcp"))
    except Fault:
        return next((value.strip().lower() for name, value in os.environ.items() if name.lower() == "afclaude__mode"), "mcp")


def _file(config: str | None, folder: Path) -> tuple[Path | None, bool, Tree]:
    if config:
        path = Path(os.path.abspath(os.path.expanduser(config)))
        return path, False, sections(path, config_tree.read_text(path))
    for name in ("afclaude.config.json", "appsettings.json"):
        if not os.path.isfile(name):
            continue
        path = Path(name).absolute()
        if name == "appsettings.json" and not _has_our_section(path):
            continue
        tree = sections(path, config_tree.read_text(path))
        if tree["foundry"].value or tree["afclaude"].value:
            _check_found(tree, path)
            return path, True, tree
    path = folder / "config.json"
    return (
        (path, False, sections(path, config_tree.read_text(path)))
        if os.path.isfile(path)
        else (None, False, sections(path, "{}"))
    )


def _has_our_section(path: Path) -> bool:
    """Another program's file is none of our business, whatever state it is in."""
    try:
        with path.open("rb") as file:
            return re.search(rb'"(foundry|afclaude)("|__|:)', file.read(2**20).replace(b"\0", b""), re.I) is not None
    except OSError:
        return False


def sections(path: Path, text: str) -> Tree:
    """The file as its two sections, Foundry and AFClaude."""
    written = config_keys.section(config_tree.parse(text, str(path)))
    tree = {name: Entry(name, {}, str(path)) for name in config_tree.SECTIONS}
    for key, entry in written.items():
        if key in config_tree.SECTIONS:
            config_keys.section(entry)
            config_tree.put(tree, [key], entry)
        elif steps := config_tree.path_of(entry.name):
            config_tree.put(tree, steps, entry)
        elif is_shared(path) or key == "$schema":
            continue
        elif key in map(str.lower, config_keys.FOUNDRY):
            config_tree.put(tree, ["foundry", entry.name], entry)
        elif "foundry" not in written or difflib.get_close_matches(key[:100], _TOP_LEVEL, 1, 0.8):
            raise config_keys.unknown(entry, _TOP_LEVEL)
    return tree


def is_shared(path: Path) -> bool:
    """Whether the file's other sections belong to another program."""
    return path.name.lower().startswith("appsettings")


def _check_found(tree: Tree, path: Path) -> None:
    """A cloned repository must not be able to send the user's token elsewhere, or widen what is read."""
    cure = f"If you trust the file, name it:\n  afclaude --config {path.name} ..."
    top = config_keys.section(tree["foundry"])
    chains = config_keys.section(top["models"]).values() if "models" in top else ()
    targets = [config_keys.section(entry) for chain in chains for entry in chain_of(chain)]
    barred = [
        *config_keys.section(tree["afclaude"]).values(),
        *(keys[key] for keys in (top, *targets) for key in config_keys.NEEDS_TRUST if key in keys),
    ]
    for entry in barred:
        raise entry.wrong("a file that was merely found in the current folder may only choose and describe models", cure)
    for entry in [keys["endpoint"] for keys in (top, *targets) if "endpoint" in keys]:
        given = config_keys.read(entry._replace(value={"endpoint": entry}), config_keys.TARGET, "Foundry__")
        if given and not given["Endpoint"].resource:
            raise entry.wrong("a file that was merely found in the current folder may name only Azure Foundry hosts", cure)


def chain_of(entry: Entry) -> list[Entry]:
    """A model's targets. One may stand without a list, and a name stands for `{"Deployment": name}`.

    Variables address targets by number. Keys beside the numbers are for all the targets.
    """
    keys = entry.value if isinstance(entry.value, dict) else {}
    numbers = sorted(filter(str.isdecimal, keys), key=int)
    listed = [keys[number] for number in numbers] or (entry.value if isinstance(entry.value, list) else [entry])
    if not listed:
        raise entry.wrong("a model needs at least one target")
    for_all = {key: inner for key, inner in keys.items() if numbers and key not in numbers}
    return [
        item._replace(
            value=({"deployment": item._replace(name="Deployment")} if isinstance(item.value, str) else config_keys.section(item))
            | for_all
        )
        for item in listed
    ]


def _models(top: dict[str, Any], where: Entry) -> dict[str, list[Target]]:
    models = {}
    for entry in top.get("Models", {}).values():
        if not entry.name or not entry.name.isprintable():
            raise entry.wrong("a model's name must be printable text")
        # The top level's Deployment and Model describe one deployment, and so are not inherited.
        inherited = top | {"Deployment": entry.name, "Model": ""}
        models[entry.name] = [
            _target(inherited, config_keys.read(item, config_keys.TARGET, "Foundry__"), item) for item in chain_of(entry)
        ]
    for name in filter(None, (top.get("Deployment"), *top.get("ModelRoles", {}).values())):
        same = next((known for known in models if known.lower() == name.lower()), None)
        if same is None or ("Endpoint" in top and all(t.endpoint.identity != top["Endpoint"].identity for t in models[same])):
            own = {} if name == top.get("Deployment") else {"Deployment": name, "Model": ""}
            models[same or name] = [_target(top, own, where.value.get("deployment", where))]
    return models


def _target(inherited: dict[str, Any], own: dict[str, Any], where: Entry) -> Target:
    keys = inherited | own
    if "Endpoint" not in keys:
        raise where.wrong(
            f"the deployment '{keys['Deployment']}' has no endpoint", "Set Foundry__Endpoint, or run `afclaude setup`."
        )
    if not keys["Endpoint"].origin.tls and keys.get("Auth") != "none":
        raise where.wrong(
            "an Azure token is never sent over plain http://", "Use https:// or, for a local host, set Foundry__Auth=none."
        )
    if "Subscription" in own and "Tenant" not in own:
        keys.pop("Tenant", None)  # the target's own choice of account beats an inherited one
    return Target(
        endpoint=keys["Endpoint"],
        deployment=keys["Deployment"],
        model=keys.get("Model", ""),
        api=keys.get("Api", "auto"),
        beta_policy=keys.get("AnthropicBeta", "auto"),
        body_policy=keys.get("AnthropicBody", "auto"),
        sign_in=_sign_in(keys),
        headers=keys.get("Headers", {}),
        window=keys.get("ContextWindow"),
        price=keys.get("Price"),
        sku=keys.get("Sku", ""),
    )


def _sign_in(keys: dict[str, Any]) -> SignIn:
    scope = keys.get("Scope", "")
    resource = keys["Endpoint"].resource if "Endpoint" in keys else ""
    scope = scope and scope.removesuffix("/.default").rstrip("/") + "/.default"
    return SignIn(
        keys.get("Auth", "az"),
        scope,
        keys.get("Tenant", ""),
        keys.get("Subscription", ""),
        keys.get("CliTimeoutSeconds", 60),
        keys["AzPath"],
        resource.rpartition(".")[2] or "com",
    )


def _roles(settings: Settings, top: dict[str, Any], environment: Mapping[str, str]) -> dict[str, str]:
    roles = {role: settings.model_named(name) or name for role, name in top.get("ModelRoles", {}).items()}
    for role, entry in top.get("Roles", {}).items():
        if (name := settings.model_named(str(entry.value).strip())) is None:
            raise entry.wrong(
                f"there is no model '{config_tree.plain(entry)}'", f"The models are: {', '.join(settings.models) or 'none'}."
            )
        roles[role] = name
    set_by_variable = any(name.lower() == "foundry__roles__default" for name in environment)
    if "Deployment" in top and not set_by_variable:
        roles["Default"] = settings.model_named(top["Deployment"]) or top["Deployment"]
    elif settings.models:
        roles.setdefault("Default", (settings.chat_models or list(settings.models))[0])
    return {role: roles[role] for role in ROLES if role in roles}
