"""Gives each of Azure's ways of saying no its cause and its fix. Pure."""

from __future__ import annotations

import re
import textwrap

from afclaude_translation.errors import GatewayError

from ..azure.sign_in import sign_in_error
from ..config.settings import Target
from ..net.failures import UNREACHABLE
from . import retry_policy

REQUIRED_ROLE = "Cognitive Services User"
MISSING_ROLE = "missing_role"
WRONG_TENANT = "wrong_tenant"
BUDGET_EXCEEDED = "budget_exceeded"
OTHER_PLACE = "other_place"  # a turn asks for a model that its user may not have chosen
_NO_DEPLOYMENT = "DeploymentNotFound"
_COMMAND = re.compile(r"\n  (.+)|`((?:afclaude|az) [^`]+)`")
_MAX_REASON_LENGTH = 70


def add_hint(error: GatewayError, target: Target, route: str = "") -> GatewayError:
    """Returns the error to show for one that a target gave."""
    if error.hint:
        return error
    if route == "embeddings" and target.can_chat and retry_policy.says_route_is_unsupported(error):
        message = f"{target} makes no embeddings. It says: {error.message}"
        hint = "Name an embedding model. `afclaude models` lists yours, and `setup` adds one."
        return GatewayError(message, hint, code="model_not_found", param="model")
    explained = _explain_access(error, target) or _explain_address(error, target)
    if explained is None:
        return error
    explained.headers = error.headers | explained.headers
    if "Foundry__" in explained.hint and not _COMMAND.search(explained.hint):
        explained.hint += " `afclaude config get` shows the settings, and `config set` changes one."
    return explained


def needs_the_user(error: GatewayError) -> bool:
    """Returns whether an error will meet every request, until the user does something."""
    return error.blocks_target or error.code in (UNREACHABLE, BUDGET_EXCEEDED, "settings")


def in_one_line(error: GatewayError) -> str:
    """Returns the start of an error's reason, and the command that fixes it."""
    first_sentence = error.message.partition(". ")[0].rstrip(".")
    reason = textwrap.shorten(first_sentence, _MAX_REASON_LENGTH, placeholder="..")
    commands = [own_line or quoted for own_line, quoted in _COMMAND.findall(error.hint)]
    return f"{reason}. Run: {commands[-1] if commands else 'afclaude doctor'}"


def _explain_access(error: GatewayError, target: Target) -> GatewayError | None:
    host = error.host or target.endpoint.origin
    quoted = f"Azure says: {error.message}"
    if retry_policy.lacks_role(error):
        message = f"You are signed in, but have no data-plane role on {host}. {quoted}"
        hint = (
            f'Ask for the role "{REQUIRED_ROLE}" on the resource: it covers every model, '
            '"Cognitive Services OpenAI User" only OpenAI\'s, and Owner none. '
            "`afclaude doctor` prints the command."
        )
        return GatewayError(message, hint, 403, code=MISSING_ROLE).for_every_request()
    if retry_policy.is_wrong_tenant(error):
        message = f"The token is from another tenant than {host}. {quoted}"
        hint = (
            "Run `afclaude setup`, or set Foundry__Tenant to the resource's tenant. "
            "If need be:\n  az login --tenant TENANT"
        )
        return GatewayError(message, hint, 403, code=WRONG_TENANT).for_every_request()
    if retry_policy.is_behind_firewall(error):
        message = f"A firewall or private endpoint denies access to {host}. {quoted}"
        hint = (
            "Connect to your company's network or VPN, or ask the owner to allow your address. "
            "Behind a proxy, add that host to NO_PROXY, or the proxy calls its public address."
        )
        return GatewayError(message, hint, 403, code="firewall").for_every_request()
    if error.status == 401 or error.code == "AuthenticationTypeDisabled":
        return _explain_refused_credential(error, target)
    if error.code == "invalid_model_endpoint_authentication":
        message = f"The subscription may not buy the model behind {target}. {quoted}"
        hint = "Ask its owner about Marketplace purchases."
        return GatewayError(message, hint, 500).without_retry()
    return None


def _explain_refused_credential(error: GatewayError, target: Target) -> GatewayError:
    host = error.host or target.endpoint.origin
    if target.sign_in.auth == "key":
        message = f"{host} refused the key. Azure says: {error.message}"
        return sign_in_error(message, "Check Foundry__ApiKey, and that the resource allows keys.")
    wants_gateway_key = bool(target.headers) and "subscription key" in error.message
    if target.sign_in.auth == "none" or wants_gateway_key:
        message = f"{host} wants other credentials. It says: {error.message}"
        return sign_in_error(message, "Check Foundry__Auth and Foundry__Headers.")
    hint = f"Check Foundry__Scope, or sign in again:\n  {target.sign_in.login_command}"
    if target.sign_in.auth == "command":
        hint = "Check that Foundry__TokenCommand asks for the scope https://ai.azure.com/.default."
    return sign_in_error(f"{host} refused the token. Azure says: {error.message}", hint)


def _explain_address(error: GatewayError, target: Target) -> GatewayError | None:
    host = error.host or target.endpoint.origin
    if error.code == _NO_DEPLOYMENT:
        message = f"There is no deployment '{target.deployment}' on {host}."
        message += f" Azure says: {error.message}"
        hint = (
            "Foundry__Deployment is the deployment's name, not the model's. "
            "`afclaude setup` lists them."
        )
        return GatewayError(message, hint, 404, code=_NO_DEPLOYMENT).for_every_request()
    if retry_policy.says_route_is_unsupported(error):
        message = f"{target} does not serve this API. It says: {error.message}"
        hint = "Check Foundry__Api and Foundry__Endpoint. A local host's endpoint ends in /v1."
        return GatewayError(
            message, hint, error.status, code="api_not_supported"
        ).for_every_request()
    if error.status < 400:
        hint = (
            "Redirects are not followed, so that the token goes nowhere else. "
            "Check Foundry__Endpoint and your proxy."
        )
        message = f"{host} answered with status {error.status}. It says: {error.message}"
        return GatewayError(message, hint, 502)
    return None
