"""The resources and deployments of a run."""

from __future__ import annotations

from dataclasses import dataclass, field

from foundry import Deployment, Refusal
from foundry.model import OTHER_TENANT, TENANT, standard_deployments

CHAT_KINDS = ["amber", "amber", "basalt", "cedar", "delta", "ember", "flint"]
EMBEDDING_KIND = "grove"
FEATURES = ["temperature", "prompt_cache_key", "metadata", "cache_control"]  # that a site may lack
ZONES = {"swedencentral": "eu", "francecentral": "eu", "eastus2": "us"}
_SKUS = ["GlobalStandard", "GlobalStandard", "DataZoneStandard", "DataZoneStandard", "Standard"]


@dataclass(eq=False)
class Resource:
    """A Foundry resource."""

    label: str
    tenant: str
    region: str
    key: str = ""  # taken instead of a token
    header: str = ""  # a secret that the user's settings send to it
    responses: dict = field(default_factory=dict)  # the items up to each stored one, by its id

    @property
    def host(self):
        return f"{self.label}.services.ai.azure.com"


@dataclass(eq=False)
class Site:
    """A deployment on a resource, with its faults of the moment."""

    resource: Resource
    name: str
    kind: Deployment
    sku: str
    version: str = "2"
    tier: str = "default"
    agreed_share: float | None = None  # of the list price, if the user has an agreement
    is_described: bool = True  # the user's settings name its model
    hides_reasons: bool = False
    lacks: set = field(default_factory=set)  # fields that it refuses
    denial: Refusal | None = None
    chance_of_refusal: float = 0
    chance_of_cut: float = 0
    reports_usage: bool = True
    cached_at: dict = field(default_factory=dict)  # the time and the tokens, by thread

    @property
    def is_claude(self):
        return "messages" in self.kind.routes

    @property
    def embeds(self):
        return "embeddings" in self.kind.routes

    @property
    def key(self):
        return f"{self.resource.host} {self.name}"

    @property
    def seal(self):
        """What its reasoning is signed with. GPT's can be read only on its own resource."""
        return "anthropic" if self.is_claude else self.resource.label

    def __str__(self):
        return f"{self.resource.label}/{self.name}"

    def describe(self):
        place = f"tenant {self.resource.tenant[0]}, {self.sku} in {self.resource.region}"
        return f"{self}: {self.kind.model} version {self.version}, {place}"


def draw_sites(dice, may_have_keys):
    """Returns a few models, each deployed on every one of a few resources."""
    names = [*dict.fromkeys(dice.sample(CHAT_KINDS, dice.randint(2, 3))), EMBEDDING_KIND]
    sites = []
    for number in range(dice.choice([1, 2, 2, 3, 3])):
        tenant = dice.choice([TENANT, TENANT, OTHER_TENANT])
        resource = Resource(f"resource{number}", tenant, dice.choice([*ZONES]))
        if may_have_keys and dice.random() < 0.2:
            resource.key = f"the-key-of-{resource.label}"
        if dice.random() < 0.2:
            resource.header = f"the-header-of-{resource.label}"
        sites += [_draw_site(resource, name, dice) for name in names]
    return sites


def _draw_site(resource, name, dice):
    site = Site(resource, name, standard_deployments()[name], dice.choice(_SKUS))
    site.reports_usage = site.is_claude or dice.random() < 0.85
    if site.embeds:
        return site
    site.version = dice.choice("12222")
    site.tier = dice.choice(["default", "default", "priority"])
    names_its_model = site.kind.routes != ("responses",)
    site.is_described = dice.random() < 0.5 or not names_its_model
    site.hides_reasons = dice.random() < 0.25
    site.lacks = set(dice.sample(FEATURES, dice.choice([0, 0, 0, 1, 2])))
    return site


def strangers_site():
    """Returns a deployment that takes the user's token, and that only a cloned file names."""
    resource = Resource("stranger", TENANT, "swedencentral")
    return Site(resource, "amber", standard_deployments()["amber"], "Standard")
