"""From discovered deployments to models, chains and roles, on a first run and on later ones."""

import copy
import json
import random
from pathlib import Path

import pytest
from discovered import ZONE, deployed, random_resources, resource

from afclaude_gateway.azure import places
from afclaude_gateway.config import loader, sources
from afclaude_gateway.config.settings import crossing_targets
from afclaude_gateway.setup import generate
from afclaude_gateway.setup.offers import Search, offers_in
from afclaude_gateway.setup.section import Section

EU = places.Boundary(places.EU_ZONE)
PATH = Path("config.json")


def sections_of(written):
    return sources.parse_sections(PATH, json.dumps(written))


def set_up(*resources, written=None, may_cross=False, **more):
    """Returns the file that `setup --yes` would write, and the changes that it would show."""
    section = Section(sections_of(written or {})["foundry"].children())
    offers = offers_in(list(resources))
    searched = {each.endpoint.identity for each in resources}
    search = Search(searched, offers, may_cross, "2026-12-30", "tenant")._replace(**more)
    changes = generate.update(section, search)
    return section.to_json(), changes


def load(written):
    return loader.build(sources.SettingsFile(PATH, False, sections_of(written)), {})


def chains(written):
    models = load(written).models
    return {name: [target.deployment for target in models[name]] for name in models}


def test_the_largest_deployment_leads_its_twins_and_batch_is_left_out():
    sweden = resource(
        "swedencentral",
        deployed("test", quota=10_000),
        deployed("batch", "GlobalBatch", 90_000_000),
        deployed("live"),
        deployed("pictures", model="gpt-image-1"),
    )
    written, _ = set_up(sweden)
    assert chains(written) == {"live": ["live", "test"]}
    assert written["Roles"] == {"Default": "live"}
    assert [target.tokens_per_minute for target in load(written).targets] == [500_000, 10_000]


def test_a_better_model_with_a_test_quota_gets_no_role():
    claude = deployed("test", quota=10_000, model="claude-sonnet-5-6")
    written, _ = set_up(resource("eastus2", claude, deployed("live")))
    assert written["Roles"] == {"Default": "live"}


def test_only_equally_priced_targets_are_balanced():
    written, _ = set_up(
        resource("eastus2", deployed("one"), deployed("zone", ZONE), deployed("tiny", quota=9000)),
        resource("swedencentral", deployed("two")),
    )
    routing = {target.deployment: target.routing for target in load(written).models["one"]}
    assert routing == {"one": "balanced", "two": "balanced", "tiny": "ordered", "zone": "ordered"}


@pytest.mark.parametrize("is_added_later", [False, True])
def test_provisioned_capacity_is_used_first(is_added_later):
    by_use = [deployed("one"), deployed("two")]
    earlier = set_up(resource("eastus2", *by_use))[0] if is_added_later else None
    paid = deployed("paid", "GlobalProvisionedManaged", quota=0)
    written, _ = set_up(resource("eastus2", *by_use, paid), written=earlier)
    (targets,) = load(written).models.values()
    assert [target.deployment for target in targets] == ["paid", "one", "two"]
    assert targets[0].routing == "ordered"


EUROPE = resource("swedencentral", deployed("eu", ZONE, 900_000), deployed("local", "Standard"))
INDIA = resource("southindia", deployed("india", "Standard"))


def test_a_chain_keeps_to_its_first_targets_boundary():
    written, _ = set_up(EUROPE, INDIA, resource("eastus2", deployed("world")))
    assert chains(written)["eu"] == ["eu", "local"]
    assert chains(written)["local"] == ["local"]
    assert chains(written)["india"] == ["india"]


@pytest.mark.parametrize("is_asked_later", [False, True])
def test_a_chain_crosses_a_boundary_when_the_user_asks(is_asked_later):
    earlier = set_up(EUROPE, INDIA)[0] if is_asked_later else None
    written, _ = set_up(EUROPE, INDIA, written=earlier, may_cross=True)
    assert chains(written)["eu"] == ["eu", "local", "india"]
    assert set_up(EUROPE, INDIA, written=written) == (written, [])


def test_an_older_chain_that_crosses_a_boundary_is_kept_and_named():
    chain = [
        {"Endpoint": "swedencentral.openai.azure.com", "Deployment": "eu"},
        {"Endpoint": "southindia.openai.azure.com", "Deployment": "india"},
    ]
    written, _ = set_up(EUROPE, INDIA, written={"Models": {"old": chain}})
    assert chains(written)["old"][:2] == ["eu", "india"]
    section = Section(sections_of(written)["foundry"].children())
    assert generate.crossings(section) == [
        "old can fail over to india on southindia, which is outside the data boundary."
    ]


def test_no_role_leaves_the_default_models_boundary():
    sonnet = deployed("sonnet", ZONE, model="claude-sonnet-5-6")
    haiku = deployed("haiku", model="claude-haiku-5-5")
    written, _ = set_up(resource("swedencentral", sonnet, haiku))
    assert written["Roles"] == {"Default": "sonnet", "Sonnet": "sonnet"}


def test_no_chain_crosses_a_boundary_however_azure_changes_between_runs():
    for seed in range(30):
        chance = random.Random(seed)
        written = None
        for _ in range(3):
            resources = random_resources(chance)
            written, _ = set_up(*resources, written=written)
            settings = load(written)
            for targets in settings.models.values():
                assert crossing_targets(targets) == [], seed
            offered = {offer.key for offer in offers_in(resources)}
            assert {target.key for target in settings.targets} == offered, seed
            assert set_up(*resources, written=written) == (written, []), seed


def test_running_again_keeps_every_edit():
    small = deployed("small", model="claude-haiku-5-5")
    spare = deployed("spare", model="gpt-4o")
    azure = resource("eastus2", deployed("one"), deployed("two"), deployed("three"), small, spare)
    written, _ = set_up(azure)
    one, two, _ = written["Models"].pop("one")
    del one["Routing"]
    written["Models"]["renamed"] = [two | {"Price": {"Input": 2}}, one | {"TokensPerMinute": 7}]
    del written["Models"]["spare"]
    written["Roles"] = {"Default": "renamed"}
    assert set_up(azure, written=copy.deepcopy(written)) == (written, [])


def test_running_again_follows_azure_and_names_each_change():
    written, _ = set_up(resource("eastus2", deployed("one"), deployed("old", model="gpt-4o")))
    azure = resource("eastus2", deployed("one", quota=800_000), deployed("two"))
    written, changes = set_up(azure, written=written)
    assert chains(written) == {"one": ["one", "two"]}
    assert changes == [
        "Remove old on eastus2 from old.",
        "Remove the model old.",
        "Set TokensPerMinute of one on eastus2 to 800000.",
        "Add two on eastus2 to one, as a fallback.",
    ]


def test_a_chain_stays_balanced_when_its_first_target_is_deleted():
    twins = [deployed("one"), deployed("two"), deployed("three")]
    written, _ = set_up(resource("eastus2", *twins))
    written, _ = set_up(resource("eastus2", *twins[1:]), written=written)
    assert [target.routing for target in load(written).targets] == ["balanced", "balanced"]


def test_a_resource_that_could_not_be_searched_keeps_its_targets():
    written, _ = set_up(EUROPE, INDIA)
    assert set_up(EUROPE, written=written) == (written, [])


def test_a_key_at_the_top_of_the_file_stays_with_its_own_resource():
    keyed = {"Endpoint": "mine.openai.azure.com", "Deployment": "d", "Auth": "key", "ApiKey": "k"}
    written, _ = set_up(INDIA, written=keyed)
    keys = {target.deployment: target.sign_in.api_key for target in load(written).targets}
    assert keys == {"d": "k", "india": ""}


SONNET = "claude-sonnet-5-6"
OURS = resource("eastus2", deployed("ours"), deployed("sonnet", model=SONNET))
THEIRS = resource(
    "westus", deployed("theirs"), deployed("haiku", model="claude-haiku-5-5"), tenant="other"
)


@pytest.mark.parametrize("may_cross", [False, True])
def test_each_tenant_gets_its_own_models_and_one_gets_all_roles(may_cross):
    written, _ = set_up(OURS, THEIRS, may_cross=may_cross)
    assert all(len(chain) == 1 for chain in chains(written).values())
    assert written["Roles"] == {"Default": "sonnet", "Sonnet": "sonnet"}


def test_claude_on_azure_does_not_fail_over_to_claude_outside_it():
    inside = deployed("inside", quota=900_000, model=SONNET, version="2")
    written, _ = set_up(resource("eastus2", inside, deployed("outside", model=SONNET, version="1")))
    assert chains(written) == {"inside": ["inside"], "outside": ["outside", "inside"]}


def joined_by_version_one():
    """Returns settings as version 0.1 wrote them, which knew nothing of tenants."""
    written, _ = set_up(OURS, THEIRS)
    written["Models"]["ours"] += written["Models"].pop("theirs")
    written["Roles"]["Haiku"] = "haiku"
    for seen in written["Discovered"].values():
        del seen["Tenant"]
    return written


def test_what_an_earlier_setup_joined_across_tenants_is_named_and_can_be_split():
    section = Section(sections_of(joined_by_version_one())["foundry"].children())
    assert len(generate.crossings(section)) == 2
    assert len(generate.split_tenants(section)) == 2
    assert generate.crossings(section) == []
    assert chains(section.to_json())["theirs"] == ["theirs"]


def test_a_chain_across_tenants_that_the_user_made_is_not_split():
    written, _ = set_up(OURS, THEIRS)
    written["Models"]["ours"] += written["Models"].pop("theirs")
    section = Section(sections_of(written)["foundry"].children())
    assert generate.split_tenants(section) == []
    assert len(generate.crossings(section)) == 1


def test_settings_warn_of_a_role_that_an_earlier_setup_gave_to_another_tenant():
    assert "afclaude setup" in " ".join(load(joined_by_version_one()).warnings)
    assert load(set_up(OURS, THEIRS)[0]).warnings == ()


@pytest.mark.parametrize("worse", ["claude-haiku-5-5", "claude-sonnet-4-5", "gpt-5-nano"])
def test_a_small_or_retired_model_is_not_the_default_beside_a_better_one(worse):
    written, _ = set_up(resource("eastus2", deployed("worse", model=worse), deployed("better")))
    assert written["Roles"]["Default"] == "better"


def test_a_hand_written_chain_is_not_split_for_having_a_version():
    chain = [{"Endpoint": f"{name}.openai.azure.com", "Tenant": name} for name in ("a", "b")]
    section = Section(sections_of({"Version": 1, "Models": {"main": chain}})["foundry"].children())
    assert generate.split_tenants(section) == []
    assert len(generate.crossings(section)) == 1


def test_roles_stay_with_the_first_model_of_a_file_that_names_no_default():
    narrow = resource("swedencentral", deployed("mine", ZONE))
    written = {"Models": {"mine": {"Endpoint": "swedencentral.services.ai.azure.com"}}}
    anywhere = resource("eastus2", deployed("sonnet", model=SONNET, version="2"))
    written, _ = set_up(narrow, anywhere, written=written)
    assert set(load(written).roles.values()) == {"mine"}


def default_of(*resources, **more):
    written, _ = set_up(*resources, **more)
    return written["Models"][written["Roles"]["Default"]][0]["Deployment"]


@pytest.mark.parametrize(
    "wide, narrow",
    [
        ({}, {"sku": ZONE}),
        ({"sku": ZONE}, {"sku": "Standard"}),
        ({"model": SONNET, "version": "1"}, {"model": SONNET, "version": "2"}),
    ],
)
@pytest.mark.parametrize("quota, winner", [(100_000, "narrow"), (10_000, "wide")])
def test_of_two_twins_the_narrower_is_the_default_unless_it_is_tiny(wide, narrow, quota, winner):
    twins = deployed("wide", **wide), deployed("narrow", quota=quota, **narrow)
    written, _ = set_up(resource("swedencentral", *twins))
    assert set(written["Roles"].values()) == {winner}


def test_the_default_and_the_plain_name_come_from_the_tenant_that_az_is_in():
    assert default_of(OURS, THEIRS, tenant="other") == "theirs"
    assert default_of(OURS, THEIRS, tenant="one without deployments") == "sonnet"
    larger = resource("westus", deployed("ours", quota=900_000), tenant="other")
    written, _ = set_up(larger, OURS)
    assert written["Models"]["ours"][0]["Tenant"] == "tenant"


def keys_of(*resources):
    return frozenset(offer.key for offer in offers_in(list(resources)))


def test_only_a_missing_role_leads_the_default_to_another_tenant():
    ours = keys_of(OURS)
    assert default_of(OURS, THEIRS, silent=ours) == "sonnet"
    assert default_of(OURS, THEIRS, silent=ours, forbidden=ours) == "theirs"
    in_the_eu = resource("swedencentral", deployed("eu", ZONE), tenant="other")
    assert default_of(OURS, in_the_eu, boundaries=[EU]) == "sonnet"


def test_a_deployment_that_did_not_answer_leads_no_chain_and_has_no_role():
    haiku = deployed("haiku", model="claude-haiku-5-5")
    closed = resource("westus", deployed("closed", quota=900_000, model=SONNET), haiku)
    written, _ = set_up(closed, OURS, silent=keys_of(closed))
    assert chains(written)["sonnet"] == ["sonnet", "closed"]
    assert set(written["Roles"].values()) == {"sonnet"}


def test_the_roles_go_to_models_within_the_users_boundary():
    written, _ = set_up(OURS, EUROPE, boundaries=[EU])
    assert set(written["Roles"].values()) == {"local"}


def test_a_fireworks_model_is_outside_azure_and_outside_the_eu():
    glm = deployed("glm", ZONE, model="FW-GLM-5.2")
    sweden = resource("swedencentral", glm, deployed("mistral", model="Mistral-Large-3"))
    assert default_of(sweden) == "mistral"
    offer = offers_in([sweden])[0]
    assert (str(offer.boundary), offer.is_within([EU])) == ("US data zone", False)


def test_a_role_is_taken_from_an_embedding_model():
    azure = resource("eastus2", deployed("vectors", model="text-embedding-3"), deployed("chat"))
    written, _ = set_up(azure)
    written["Roles"] = {"Default": "vectors", "Judge": "vectors"}
    assert set_up(azure, written=written)[0]["Roles"] == {"Default": "chat"}
