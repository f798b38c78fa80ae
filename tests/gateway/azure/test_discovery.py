"""Discovery and runs of az, with stand-ins for the program and for the HTTP client."""

import asyncio
import json
import subprocess
import sys

import pytest
from desk import CannedResponse
from foundry import Deployment
from foundry.az import answer, subscription
from foundry.inventory import Inventory
from foundry.model import SUBSCRIPTION, TENANT

from afclaude_gateway.azure import az
from afclaude_gateway.azure.discovery import Discovery
from afclaude_gateway.azure.sign_in import SignIn
from afclaude_gateway.azure.token_providers import AzProvider
from afclaude_gateway.system import processes, tasks
from afclaude_translation.errors import GatewayError

GPT = {"work": Deployment("gpt-5.6-sol", "OpenAI", ("responses",))}
SIGN_IN = SignIn(az_path=sys.executable)
HALF_WRITTEN = "ERROR: User 'ada' does not exist in MSAL token cache. Run `az login`."
LOCKED = (
    "ERROR: The command failed with an unexpected error. Here is the traceback:\n"
    "ERROR: [Errno 13] Permission denied: 'C:\\.azure\\msal_token_cache.bin.lockfile'"
)
yield_to_others = asyncio.sleep


class Azure:
    """az and Resource Manager. A run of az that overlaps another fails, in words of its own."""

    def __init__(self):
        self.inventory = Inventory(GPT)
        self.known = None  # the subscriptions that az lists, if not all of them
        self.expired = []
        self.az_errors = []  # for the next runs
        self.faults = []  # statuses for the next lists of resources
        self.runs = []
        self.running = 0
        self.progress = []

    async def run_captured(self, command, timeout, environment):
        self.runs.append(command)
        self.running += 1
        await yield_to_others(0.001)
        error = "ERROR: Something else." if self.running > 1 else None
        self.running -= 1
        if self.az_errors:
            error = self.az_errors.pop(0)
        if error:
            return subprocess.CompletedProcess(command, 1, "", error)
        known = self.known or list(self.inventory.subscriptions.values())
        state = {"subscriptions": known, "expired": self.expired, "error": None, "lifetime": 99}
        try:
            printed = json.dumps(answer(state, command[1:]))
        except SystemExit as failure:
            return subprocess.CompletedProcess(command, 1, "", failure.code)
        return subprocess.CompletedProcess(command, 0, printed, "")

    async def send(self, origin, method, target, headers):
        status, body = self.inventory.page(target, headers["authorization"])
        if self.faults and "/accounts?" in target:
            status, body = self.faults.pop(0), {"error": {"message": "The provider is away."}}
        return CannedResponse(status, [json.dumps(body).encode()], {})

    async def search(self, sign_in=SIGN_IN):
        discovery = Discovery(self, sign_in, lambda *counts: self.progress.append(counts))
        resources = await discovery.find_resources()
        return [resource.name for resource in resources], discovery.problems

    def find(self, sign_in=SIGN_IN):
        """Returns the names of the resources, and the problems."""
        return asyncio.run(self.search(sign_in))

    def add_tenants(self, count):
        for number in range(count):
            self.inventory.add(f"r{number}", GPT, f"sub-{number}", f"tenant-{number}")


@pytest.fixture
def azure(monkeypatch):
    made = Azure()
    monkeypatch.setattr(processes, "run_captured", made.run_captured)
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: yield_to_others(0))
    return made


def fetch_token(tenant=""):
    return AzProvider(SIGN_IN._replace(tenant=tenant)).fetch("scope")


def test_no_tenant_is_lost_and_progress_counts_one_that_fails(azure):
    azure.add_tenants(11)
    azure.expired = ["tenant-4"]
    names, (problem,) = azure.find()
    assert len(names) == 11 and "tenant-4 was skipped" in problem
    assert azure.progress == [(done, 12) for done in range(13)]


def test_one_tenant_takes_two_runs_of_az(azure):
    assert azure.find() == (["sim"], [])
    assert len(azure.runs) == 2


def test_a_gateways_tokens_take_turns_and_do_not_wait_for_a_whole_search(azure):
    async def scenario():
        search = asyncio.ensure_future(azure.search())
        while len(azure.runs) < 2:
            await yield_to_others(0)
        await asyncio.gather(fetch_token("tenant-0"), fetch_token("tenant-1"))
        return len(azure.runs), await search

    azure.add_tenants(11)
    runs_by_then, (names, problems) = asyncio.run(scenario())
    assert runs_by_then <= 5
    assert (len(names), problems) == (12, [])


def test_a_turn_that_hangs_ends_by_itself_and_only_once():
    turns = tasks.Turns(1, 0.01)

    async def scenario():
        async with turns.take(), turns.take():
            pass
        turns._seconds = 60
        async with turns.take():
            return turns._semaphore.locked()

    assert asyncio.run(asyncio.wait_for(scenario(), 30))


@pytest.mark.parametrize("error", [HALF_WRITTEN, LOCKED], ids=["half written", "locked"])
def test_a_run_that_met_another_programs_is_repeated_but_not_for_ever(azure, error):
    azure.az_errors = [error] * 2
    assert asyncio.run(fetch_token()).value
    azure.az_errors = [error] * 9
    with pytest.raises(GatewayError) as failure:
        asyncio.run(fetch_token())
    assert error.rpartition("ERROR: ")[2] in failure.value.message
    assert "Delete" not in failure.value.hint
    assert azure.az_errors


@pytest.mark.parametrize("status", [408, 429, 500, 502, 503, 504])
def test_a_passing_fault_loses_no_subscription(azure, status):
    azure.faults = [status] * 2
    assert azure.find() == (["sim"], [])


@pytest.mark.parametrize(("status", "tries"), [(502, 4), (403, 1)])
def test_a_lasting_fault_is_reported_in_azures_words(azure, status, tries):
    azure.faults = [status] * 9
    names, (problem,) = azure.find()
    assert names == [] and "The provider is away." in problem
    assert len(azure.faults) == 9 - tries


@pytest.mark.parametrize("state", ["Warned", "PastDue"])
def test_a_subscription_that_still_serves_is_searched(azure, state):
    azure.inventory.subscriptions[SUBSCRIPTION]["state"] = state
    assert azure.find() == (["sim"], [])


def test_a_disabled_subscription_is_named_if_there_is_no_other(azure):
    azure.inventory.subscriptions[SUBSCRIPTION]["state"] = "Disabled"
    names, (problem,) = azure.find()
    assert names == [] and "Its state is Disabled" in problem
    azure.inventory.add("east", GPT, "sub-east")
    assert azure.find() == (["east"], [])


def test_the_subscriptions_of_another_cloud_are_left_out(azure):
    abroad = subscription("sub-us", "tenant-us") | {"cloudName": "AzureUSGovernment"}
    azure.known = [abroad, subscription(SUBSCRIPTION, TENANT) | {"isDefault": True}]
    assert azure.find() == (["sim"], [])
    assert len(azure.runs) == 2


@pytest.mark.parametrize(("known", "found"), [(SUBSCRIPTION, 1), (TENANT, 0)])
def test_a_role_that_was_given_after_az_login_is_found(azure, known, found):
    """Somebody who had no subscription then is listed with the tenant's id."""
    azure.known = [subscription(known, TENANT)]
    azure.inventory.add("granted", GPT, "sub-new")
    assert azure.find() == (["sim", "granted"], [])
    assert azure.progress[-1] == (2, 2)
    assert azure.find(SIGN_IN._replace(subscription=known)) == (["sim"] * found, [])


def network_failure(cause):
    address = "/organizations/v2.0/.well-known/openid-configuration" * 9
    return f"ERROR: Max retries exceeded with url: {address} (Caused by {cause})\nAdvice."


def certificate_failure(reason):
    words = f"[SSL: CERTIFICATE_VERIFY_FAILED] certificate verify failed: {reason} (_ssl.c:1032)"
    return network_failure(f"SSLError(SSLCertVerificationError(1, '{words}'))")


@pytest.mark.parametrize(
    ("failure", "cause", "advice"),
    [
        (certificate_failure, "unable to get local issuer certificate", "REQUESTS_CA_BUNDLE"),
        (certificate_failure, "self-signed certificate in certificate chain", "REQUESTS_CA_BUNDLE"),
        (certificate_failure, "Missing Authority Key Identifier", "does not cure"),
        (certificate_failure, "certificate has expired", "does not cure"),
        (network_failure, "ProxyError('Tunnel connection failed: 407')", "HTTPS_PROXY"),
        (str, "ConnectionError: Connection reset by peer", "HTTPS_PROXY"),
        (str, "Certificate verification failed. Error detail: odd", "REQUESTS_CA_BUNDLE"),
    ],
)
def test_advice_stands_beside_the_reason_that_az_gave(azure, failure, cause, advice):
    azure.az_errors = [failure(cause)]
    with pytest.raises(GatewayError) as raised:
        asyncio.run(az.run(["account", "list"], SIGN_IN))
    assert cause in raised.value.message
    assert advice in raised.value.hint
