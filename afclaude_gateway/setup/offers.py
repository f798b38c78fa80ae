"""The discovered deployments that afclaude can use, and how they compare. Pure."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from afclaude_translation import catalog
from afclaude_translation.jsonutil import JSON, drop_none

from ..azure import places
from ..azure.discovery import Deployment, Resource
from ..azure.endpoint import key_of
from ..azure.places import Boundary, Obstacle, Place

# One request of a coding agent is about this large, so a smaller quota is for tests.
_MIN_USEFUL_QUOTA = 30_000


class Offer(NamedTuple):
    """One deployment on its resource."""

    resource: Resource
    deployment: Deployment

    @property
    def key(self) -> str:
        """The same as `Target.key`."""
        return key_of(self.resource.endpoint.identity, self.deployment.name)

    @property
    def api(self) -> str | None:
        """The `Api` setting, or None if afclaude cannot serve the model."""
        return catalog.api_for(self.deployment.model, self.deployment.vendor)

    @property
    def boundary(self) -> Boundary:
        """Where it may process data. An unknown SKU is comparable only with its like."""
        place = self.place
        return place.boundary or Boundary(f"unknown ({place.sku}, {place.region})")

    @property
    def place(self) -> Place:
        """Its tenant, its data boundary and its hosting."""
        deployment, resource = self.deployment, self.resource
        tenant = resource.subscription.tenant
        sku = deployment.sku or "?"
        return Place.of(
            resource.endpoint.identity,
            tenant,
            sku,
            resource.location,
            deployment.model,
            deployment.version,
        )

    @property
    def retires(self) -> str:
        """The date on which the model is retired, or "" if none is known."""
        return catalog.limits_of(self.deployment.model).retires

    @property
    def is_provisioned(self) -> bool:
        """Whether its capacity is paid for already."""
        return places.is_provisioned(self.deployment.sku)

    @property
    def merit(self) -> tuple[bool, int]:
        """Higher is better."""
        return self.is_provisioned, self.deployment.tokens_per_minute

    @property
    def is_tiny(self) -> bool:
        """Whether its quota is too small for daily work."""
        return 0 < self.deployment.tokens_per_minute < _MIN_USEFUL_QUOTA

    def is_retired(self, today: str) -> bool:
        """Returns whether the model's last day has come, which is given as YYYY-MM-DD."""
        return bool(self.retires) and self.retires <= today

    def is_within(self, boundaries: Sequence[Boundary]) -> bool:
        """Returns the same as `Target.is_within`."""
        return places.is_within(self.place, self.deployment.model, boundaries)

    def is_narrower_twin_of(self, other: Offer) -> bool:
        """Returns whether it is the same model, in a smaller part of the other's place."""
        if self.deployment.model.lower() != other.deployment.model.lower():
            return False
        lies_inside = places.obstacle(other.place, self.place) is None
        return lies_inside and places.obstacle(self.place, other.place) is not None

    def facts(self) -> JSON:
        """Returns the settings that describe it, which a later search brings up to date."""
        is_claude = catalog.is_claude(self.deployment.model)  # whose version says where it runs
        version = self.deployment.version if is_claude else ""
        facts = {
            "Model": self.deployment.model or None,
            "ModelVersion": version or None,
            "Sku": self.deployment.sku or None,
            "Region": self.resource.location or None,
            "TokensPerMinute": self.deployment.tokens_per_minute or None,
        }
        return drop_none(facts)

    def target(self) -> JSON:
        """Returns it as a target in the settings."""
        subscription = self.resource.subscription
        access = {
            "Api": self.api,
            "Tenant": subscription.tenant,
            "Subscription": subscription.id,
        }
        address = {"Endpoint": f"{self.resource.endpoint}/", "Deployment": self.deployment.name}
        return address | self.facts() | drop_none(access)

    def can_share_load_with(self, first: Offer) -> bool:
        """Returns whether spreading conversations over both costs no more than using the first."""
        if self.deployment.sku != first.deployment.sku:
            return False
        return not self.is_tiny and not first.is_provisioned


class Search(NamedTuple):
    """What a search found, and what the user wants of it."""

    resources: set[str]  # the identities of those whose deployments could be listed
    offers: list[Offer]
    may_cross_boundaries: bool
    today: str = ""  # as YYYY-MM-DD
    tenant: str = ""  # the one that the user is working in
    boundaries: Sequence[Boundary] = ()  # the user's own, since the file serves every folder
    # These four have keys. The first two are how the user changed the usual choice.
    added: frozenset[str] = frozenset()
    declined: frozenset[str] = frozenset()
    silent: frozenset[str] = frozenset()  # they were tried, and did not answer
    forbidden: frozenset[str] = frozenset()  # those of them that the user has no role to call

    def allows(self, source: Place, destination: Place) -> bool:
        """Returns whether `setup` may lead work from one place to another. Tenants stay apart."""
        obstacle = places.obstacle(source, destination)
        return obstacle is None or (self.may_cross_boundaries and obstacle is not Obstacle.TENANT)

    def answers(self, offer: Offer) -> bool:
        """Returns whether a deployment answers, as far as is known."""
        return offer.key not in self.silent


def offers_in(resources: list[Resource]) -> list[Offer]:
    """Returns the deployments that answer requests in real time, on an API that afclaude has.

    Those of one resource, SKU and hosting stand together.
    """
    offers = {}
    for resource in resources:
        listed = [Offer(resource, deployment) for deployment in resource.deployments]
        listed.sort(key=lambda offer: (offer.deployment.sku, bool(offer.place.is_on_azure)))
        for offer in listed:
            deployment = offer.deployment
            is_printable = (deployment.name + deployment.model + deployment.sku).isprintable()
            if offer.api and is_printable and not places.is_batch(deployment.sku):
                offers[offer.key] = offer
    return list(offers.values())
