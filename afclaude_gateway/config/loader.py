"""Builds the settings in force from the file and the variables."""

from __future__ import annotations

import contextlib
import copy
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from afclaude_translation.catalog import ROLES, api_for
from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import without
from afclaude_translation.prices import TypedPrice

from ..azure import places
from ..azure.sign_in import SignIn
from ..system import files, secrets
from . import boundary, found_file, keys, listed_resources, old_setup, secret_hosts, sources, tree
from .keys import Values
from .settings import AppSettings, Settings, Target
from .tree import Entry


def load(
    config: str | None,
    environment: Mapping[str, str] = os.environ,
    *,
    for_setup: bool = False,
    folders: Sequence[Path] | None = None,
) -> Settings:
    """Returns the settings. `config` is the file that the user named, if any.

    `setup` repairs a missing file and models that do not add up, so for it those are no errors,
    and the result has no models. `folders` have a say in place of the current one.
    """
    if for_setup and config and not os.path.exists(os.path.expanduser(config)):
        config = None
    folders = [Path.cwd()] if folders is None else folders
    file = sources.find_file(config, files.home_folder(environment), folders)
    return build(file, environment, with_models=not for_setup)


async def load_for_use(load_now: Callable[[], Settings]) -> Settings:
    """Returns settings, after asking Azure about the resources that only a project names."""
    settings = load_now()
    unlisted = {target.endpoint.identity for target in settings.unlisted_targets}
    if not unlisted:
        return settings
    app = settings.app
    await listed_resources.ask_azure(unlisted, settings.sign_in, app.home, app.strict_tls)
    return load_now()


def build(
    file: sources.SettingsFile, environment: Mapping[str, str], with_models: bool = True
) -> Settings:
    """Returns the settings of a file that has been read, with the variables laid over it."""
    settings, boundaries = _build_unconfined(file, environment, with_models)
    if not with_models:
        return settings
    return boundary.confine(settings, boundary.parse(boundaries, settings.regions))


def boundaries_of(
    file: sources.SettingsFile, environment: Mapping[str, str], regions: Sequence[str]
) -> list[places.Boundary]:
    """Returns the boundaries that hold with a file, whose models `setup` has yet to write."""
    _, entries = _build_unconfined(file, environment, with_models=False)
    return boundary.parse(entries, regions)


def _build_unconfined(
    file: sources.SettingsFile, environment: Mapping[str, str], with_models: bool = True
) -> tuple[Settings, list[Entry]]:
    """Also returns each `Boundary` that holds."""
    sources.apply_variables(file.sections, environment)
    app = keys.read(file.sections["afclaude"], keys.AFCLAUDE, "AFClaude__")
    top = keys.read(file.sections["foundry"], keys.FOUNDRY, "Foundry__")
    top["AzPath"] = str(app.get("AzPath", ""))
    app_settings = _build_app(app, files.home_folder(environment))
    settings = Settings({}, {}, _build_sign_in(top), app_settings, file.path, file.was_found)
    boundaries = [*filter(None, [top.get("Boundary")]), *file.boundaries]
    if not with_models:
        return settings, boundaries

    settings = settings._replace(
        models=_build_models(top, file.sections["foundry"]),
        auto_compact_window=top.get("AutoCompactWindow"),
    )
    if file.own is None:
        settings = secret_hosts.confine(settings, top, None, environment)
        settings = _with_roles_in_one_tenant(settings, _build_roles(settings, top, environment))
        judge = settings.models[settings.roles["Judge"]] if "Judge" in settings.roles else []
        return settings._replace(judge=tuple(judge), has_judge=bool(judge)), boundaries

    own, own_boundaries = _build_own(file.own, environment)
    settings = _with_users_billing(settings, file, own)
    settings = found_file.check(settings, own, environment)
    settings = secret_hosts.confine(settings, top, own, environment)
    # Whatever the project's model of that name is, it does not judge.
    top = top | {"Roles": without(top.get("Roles", {}), "Judge")}
    roles = _build_roles(settings, top, environment)
    settings = settings._replace(roles=roles, judge=own.judge, has_judge=own.has_judge)
    return settings, [*own_boundaries, *boundaries]


def _with_roles_in_one_tenant(settings: Settings, roles: dict[str, str]) -> Settings:
    """Version 0.1 of `setup` spread the roles over tenants, which the user never chose."""
    kept = {}
    warnings = list(settings.warnings)
    for role, name in roles.items():
        default, target = settings.models[roles["Default"]][0], settings.models[name][0]
        obstacle = places.obstacle(default.place, target.place, must_be_sure=False)
        if obstacle is places.Obstacle.TENANT and target.is_from_old_setup and role != "Judge":
            warnings.append(
                f"The role {role} gets no work, since {target} is in another tenant. "
                "To remove it or keep it, run `afclaude setup`."
            )
        else:
            kept[role] = name
    return settings._replace(roles=kept, warnings=tuple(warnings))


def _build_own(
    file: sources.SettingsFile, environment: Mapping[str, str]
) -> tuple[Settings, list[Entry]]:
    """Returns the user's own settings, beside a project's. Some variables may suit only that."""
    for variables in (environment, {}):
        with contextlib.suppress(GatewayError):
            sections = copy.deepcopy(file.sections)
            return _build_unconfined(file._replace(sections=sections), variables)
    return _build_unconfined(file, {}, with_models=False)


def _with_users_billing(settings: Settings, file: sources.SettingsFile, own: Settings) -> Settings:
    """Gives a project's targets the prices and models that the user's settings have for them."""
    section = sources.without_billing(file.sections["foundry"], file.path or Path())
    top = keys.read(section, keys.FOUNDRY, "Foundry__") | {"AzPath": ""}
    by_variables = [target for chain in _build_models(top, section).values() for target in chain]
    billing = {target.key: target.billing for target in (*by_variables, *own.targets)}
    return settings.with_each_target(lambda each: each._replace(users_billing=billing[each.key]))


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
        service_port=values.get("Service", {}).get(
            "Port", AppSettings._field_defaults["service_port"]
        ),
        daily_budget_usd=values.get("Budget", {}).get("DailyUsd"),
    )


def _build_models(top: Values, section: Entry) -> dict[str, list[Target]]:
    models = {}
    discovered = {key: entry.children() for key, entry in top.get("Discovered", {}).items()}
    for model in top.get("Models", {}).values():
        if not model.name or not model.name.isprintable():
            raise model.error("a model's name must be printable text")
        # The top level's Deployment and Model describe one deployment, and so are not inherited.
        inherited = top | {"Deployment": model.name, "Model": "", "ModelVersion": ""}
        targets = []
        for entry in tree.targets_of(model):
            own = keys.read(entry, keys.TARGET, "Foundry__")
            target = _build_target(inherited, own, entry)
            is_old = "Version" in top and old_setup.wrote(target.key, own, discovered)
            targets.append(target._replace(is_from_old_setup=is_old))
            inherited["Routing"] = targets[0].routing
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
        hint = "Use https:// or, for a local host, set Foundry__Auth to none."
        raise where.error("an Azure token or key is never sent over plain http://", hint)
    for method, needed in (("key", "ApiKey"), ("command", "TokenCommand")):
        if values.get("Auth") == method and needed not in values:
            raise where.error(f"Foundry__Auth={method} needs Foundry__{needed}")
    if "Subscription" in own and "Tenant" not in own:
        values.pop("Tenant", None)  # the target's own choice of account beats an inherited one
    top_endpoint = inherited.get("Endpoint") or values["Endpoint"]
    if top_endpoint.identity != values["Endpoint"].identity and "Region" not in own:
        values.pop("Region", None)  # it would give another resource a false boundary
    target = Target(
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
        region=values.get("Region", ""),
        tokens_per_minute=values.get("TokensPerMinute"),
        routing=values.get("Routing", "ordered"),
        model_version=values.get("ModelVersion", ""),
        keep_cache=values.get("KeepCache", "false"),
    )
    secrets.register(*target.secrets)
    return target


def _build_price(values: Values) -> TypedPrice:
    return TypedPrice(
        input=values.get("Input"),
        cached=values.get("Cached"),
        cache_write=values.get("CacheWrite"),
        output=values.get("Output"),
    )


def _build_sign_in(values: Values) -> SignIn:
    scope = values.get("Scope", "")
    if scope:
        scope = scope.removesuffix("/.default").rstrip("/") + "/.default"
    resource = values["Endpoint"].resource if "Endpoint" in values else ""
    auth = values.get("Auth", "az")
    secrets.register(values.get("ApiKey", ""))
    return SignIn(
        auth=auth,
        scope=scope,
        tenant=values.get("Tenant", ""),
        subscription=values.get("Subscription", ""),
        timeout_seconds=values.get("CliTimeoutSeconds", 60),
        az_path=values["AzPath"],
        cloud=resource.rpartition(".")[2] or "com",
        api_key=values.get("ApiKey", "") if auth == "key" else "",
        command=values.get("TokenCommand", ()),
    )


def _embeds(target: Target) -> bool:
    return target.api == "auto" and api_for(target.model, "") == "embeddings"


def _build_roles(settings: Settings, top: Values, environment: Mapping[str, str]) -> dict[str, str]:
    chat_models = [name for name in settings.chat_models if not _embeds(settings.models[name][0])]
    roles = {}
    for role, deployment in top.get("ModelRoles", {}).items():
        roles[role] = settings.model_named(deployment) or deployment
    for role, entry in top.get("Roles", {}).items():
        model = settings.model_named(str(entry.value).strip())
        if model is None:
            hint = f"The models are: {', '.join(settings.models)}."
            if not settings.models:
                hint = "You have none yet. To find yours, run:\n  afclaude setup"
            raise entry.error(f"there is no model '{entry.to_json()}'", hint)
        # Somebody who has only embedding models has one of them as the default.
        if model not in chat_models and (role != "Default" or chat_models):
            raise entry.error(
                f"{model} makes embeddings, and the role {role} needs a model that can chat",
                f"Those are: {', '.join(chat_models) or 'none'}.",
            )
        roles[role] = model
    if "Deployment" in top and not files.get_variable("Foundry__Roles__Default", environment):
        roles["Default"] = settings.model_named(top["Deployment"]) or top["Deployment"]
    elif settings.models and "Default" not in roles:
        roles["Default"] = (settings.chat_models or list(settings.models))[0]
    return {role: roles[role] for role in ROLES if role in roles}
