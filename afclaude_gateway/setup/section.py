"""The Foundry section of a settings file, in the one form that `setup` edits. Pure."""

from __future__ import annotations

import contextlib

from afclaude_translation import catalog
from afclaude_translation.jsonutil import JSON

from ..azure import endpoint
from ..azure.places import Place
from ..config import keys, tree

_NAMES = {name.lower(): name for name in (*keys.FOUNDRY, *catalog.ROLES)}
_ABOUT_ANY_HOST = (
    "Tenant",
    "Subscription",
    "CliTimeoutSeconds",
    "Routing",
    "TokenCommand",
    "KeepCache",
)


class Section:
    """Models as lists of complete targets, roles, and whatever else the user wrote."""

    def __init__(self, entries: tree.Tree) -> None:
        self.others = _by_name(entries)
        self.discovered: dict[str, JSON] = {}  # each deployment's facts, as `setup` last saw them
        for key, facts in self._take_group(entries, "Discovered").items():
            self.discovered[facts.name or key] = _by_name(facts.children())
        listed = self._take_group(entries, "Models")
        deployment_roles = _by_name(self._take_group(entries, "ModelRoles"))
        roles = deployment_roles | _by_name(self._take_group(entries, "Roles"))
        self.roles = {role: str(name) for role, name in roles.items()}
        single = {
            key: self.others.pop(key) for key in ("Deployment", "Model") if key in self.others
        }
        inherited = self._take_keys_about_host()

        self.models: dict[str, list[JSON]] = {}
        for model in listed.values():
            defaults = inherited | {"Deployment": model.name}
            targets = tree.targets_of(model)
            self.models[model.name] = [defaults | _by_name(each.children()) for each in targets]
        if single.get("Deployment"):
            self.roles["Default"] = str(single["Deployment"])
            self._add_unless_named(inherited | single)
        for deployment in deployment_roles.values():
            self._add_unless_named(inherited | {"Deployment": deployment})
        self.unused_keys = [] if self.models else list(inherited)  # saving leaves them out

    def model_named(self, name: str) -> str | None:
        """Returns the model that has this name in any letter case."""
        return {model.lower(): model for model in self.models}.get(name.lower())

    def default_model(self) -> str | None:
        """Returns the model with the role Default, or else the first that can chat."""
        if "Default" in self.roles:
            return self.model_named(self.roles["Default"])
        for name, targets in self.models.items():
            if targets[0].get("Api") not in catalog.STANDALONE_APIS:
                return name
        return None

    def has_setting(self, name: str) -> bool:
        """Returns whether the top level or any target has a setting."""
        targets = [target for chain in self.models.values() for target in chain]
        return any(name in each for each in (self.others, *targets))

    def target_keys(self) -> set[str]:
        """Returns the key of every target."""
        return {key_of(target) for targets in self.models.values() for target in targets}

    def to_json(self) -> JSON:
        """Returns the section as it is written."""
        written = {
            "Version": keys.VERSION,
            **self.others,
            "Models": self.models,
            "Roles": self.roles,
        }
        return written | {"Discovered": self.discovered} if self.discovered else written

    def _take_group(self, entries: tree.Tree, name: str) -> tree.Tree:
        return entries[name.lower()].children() if self.others.pop(name, None) else {}

    def _take_keys_about_host(self) -> JSON:
        """They move into the targets that are there, or new ones would inherit them."""
        if "Endpoint" not in self.others and "ApiKey" not in self.others:
            return {}
        names = [
            name for name in keys.TARGET if name in self.others and name not in _ABOUT_ANY_HOST
        ]
        if str(self.others.get("Auth")).lower() in ("command", "identity"):
            names.remove("Auth")
        return {name: self.others.pop(name) for name in names}

    def _add_unless_named(self, target: JSON) -> None:
        name = str(target["Deployment"])
        if self.model_named(name) is None:
            self.models[name] = [target]


def resource_of(target: JSON) -> str:
    """Returns the identity of a target's endpoint, or "" if a variable supplies that."""
    with contextlib.suppress(ValueError):
        return endpoint.parse(str(target.get("Endpoint", "")).strip()).identity
    return ""


def key_of(target: JSON) -> str:
    """Returns the same as `Target.key`."""
    return endpoint.key_of(resource_of(target), target["Deployment"])


def place_of(target: JSON) -> Place:
    """Returns the same as `Target.place`, from what is written on the target itself."""
    tenant, sku, region, model, version = (
        str(target.get(name, "")) for name in ("Tenant", "Sku", "Region", "Model", "ModelVersion")
    )
    return Place.of(resource_of(target), tenant, sku, region, model, version)


def _by_name(entries: tree.Tree) -> JSON:
    return {_NAMES.get(key, entry.name): entry.to_json() for key, entry in entries.items()}
