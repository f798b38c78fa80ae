"""Builds the settings in force from the file and the variables."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from afclaude_translation.catalog import ROLES
from afclaude_translation.errors import GatewayError

from ..azure.sign_in import SignIn
from ..system import files
from . import keys, sources, tree
from .keys import Values
from .settings import AppSettings, Price, Settings, Target
from .tree import Entry


def load(
    config: str | None, environment: Mapping[str, str] = os.environ, *, for_setup: bool = False
) -> Settings:
    """Returns the settings. `config` is the file that the user named, if any.

    `setup` repairs a missing file and models that do not add up, so for it those are no errors,
    and the result has no models.
    """
    if for_setup and config and not os.path.exists(os.path.expanduser(config)):
        config = None
    home = files.home_folder(environment)
    file = sources.find_file(config, home)
    sources.apply_variables(file.sections, environment)
    app = keys.read(file.sections["afclaude"], keys.AFCLAUDE, "AFClaude__")
    top = keys.read(file.sections["foundry"], keys.FOUNDRY, "Foundry__")
    top["AzPath"] = str(app.get("AzPath", ""))
    settings = Settings(
        {}, {}, _build_sign_in(top), _build_app(app, home), file.path, file.was_found
    )
    if for_setup:
        return settings
    settings = settings._replace(models=_build_models(top, file.sections["foundry"]))
    return settings._replace(roles=_build_roles(settings, top, environment))


def load_mode(config: str | None) -> str:
    """Returns AFClaude__Mode even among bad settings, which each mode reports in its own way."""
    try:
        return load(config, for_setup=True).app.mode
    except GatewayError:
        return files.get_variable("AFClaude__Mode").lower() or "mcp"


def _build_app(values: Values, home: Path) -> AppSettings:
    mcp = values.get("Mcp", {})
    return AppSettings(
        home=values.get("Home", home),
        mode=values.get("Mode", "mcp"),
        trace_dir=values.get("TraceDir"),
        launch_port=values.get("Launch", {}).get("Port"),
        http_token=values.get("Http", {}).get("Token", ""),
        mcp_wait_seconds=mcp.get("WaitSeconds"),
        mcp_root=mcp.get("Root"),
        strict_tls=values.get("Tls", {}).get("Strict", True),
    )


def _build_models(top: Values, section: Entry) -> dict[str, list[Target]]:
    models = {}
    for model in top.get("Models", {}).values():
        if not model.name or not model.name.isprintable():
            raise model.error("a model's name must be printable text")
        # The top level's Deployment and Model describe one deployment, and so are not inherited.
        inherited = top | {"Deployment": model.name, "Model": ""}
        targets = []
        for entry in tree.targets_of(model):
            own = keys.read(entry, keys.TARGET, "Foundry__")
            targets.append(_build_target(inherited, own, entry))
        models[model.name] = targets

    where = section.children().get("deployment", section)
    for deployment in filter(None, [top.get("Deployment"), *top.get("ModelRoles", {}).values()]):
        _add_single_deployment(models, deployment, top, where)
    return models


def _add_single_deployment(
    models: dict[str, list[Target]], deployment: str, top: Values, where: Entry
) -> None:
    """Makes a model of a deployment that the top level names, unless `Models` already has it."""
    name = {known.lower(): known for known in models}.get(deployment.lower(), deployment)
    resources = [target.endpoint.identity for target in models.get(name, [])]
    if resources and ("Endpoint" not in top or top["Endpoint"].identity in resources):
        return
    own = {} if deployment == top.get("Deployment") else {"Deployment": deployment, "Model": ""}
    models[name] = [_build_target(top, own, where)]


def _build_target(inherited: Values, own: Values, where: Entry) -> Target:
    values = inherited | own
    if "Endpoint" not in values:
        problem = f"the deployment '{values['Deployment']}' has no endpoint"
        raise where.error(problem, "Set Foundry__Endpoint, or run `afclaude setup`.")
    if not values["Endpoint"].origin.tls and values.get("Auth") != "none":
        hint = "Use https:// or, for a local host, set Foundry__Auth=none."
        raise where.error("an Azure token is never sent over plain http://", hint)
    if "Subscription" in own and "Tenant" not in own:
        values.pop("Tenant", None)  # the target's own choice of account beats an inherited one
    return Target(
        endpoint=values["Endpoint"],
        deployment=values["Deployment"],
        model=values.get("Model", ""),
        sku=values.get("Sku", ""),
        api=values.get("Api", "auto"),
        beta_policy=values.get("AnthropicBeta", "auto"),
        body_policy=values.get("AnthropicBody", "auto"),
        sign_in=_build_sign_in(values),
        headers=values.get("Headers", {}),
        window=values.get("ContextWindow"),
        price=_build_price(values["Price"]) if values.get("Price") else None,
    )


def _build_price(values: Values) -> Price:
    """Cached and cache-written tokens with no price of their own cost what other input does."""
    input_price: float = values.get("Input", 0)
    return Price(
        input=input_price,
        cached=values.get("Cached", input_price),
        cache_write=values.get("CacheWrite", input_price),
        output=values.get("Output", 0),
    )


def _build_sign_in(values: Values) -> SignIn:
    scope = values.get("Scope", "")
    if scope:
        scope = scope.removesuffix("/.default").rstrip("/") + "/.default"
    resource = values["Endpoint"].resource if "Endpoint" in values else ""
    return SignIn(
        auth=values.get("Auth", "az"),
        scope=scope,
        tenant=values.get("Tenant", ""),
        subscription=values.get("Subscription", ""),
        timeout_seconds=values.get("CliTimeoutSeconds", 60),
        az_path=values["AzPath"],
        cloud=resource.rpartition(".")[2] or "com",
    )


def _build_roles(settings: Settings, top: Values, environment: Mapping[str, str]) -> dict[str, str]:
    roles = {}
    for role, deployment in top.get("ModelRoles", {}).items():
        roles[role] = settings.model_named(deployment) or deployment
    for role, entry in top.get("Roles", {}).items():
        model = settings.model_named(str(entry.value).strip())
        if model is None:
            hint = f"The models are: {', '.join(settings.models) or 'none'}."
            raise entry.error(f"there is no model '{entry.to_json()}'", hint)
        roles[role] = model
    if "Deployment" in top and not files.get_variable("Foundry__Roles__Default", environment):
        roles["Default"] = settings.model_named(top["Deployment"]) or top["Deployment"]
    elif settings.models and "Default" not in roles:
        roles["Default"] = (settings.chat_models or list(settings.models))[0]
    return {role: roles[role] for role in ROLES if role in roles}
