"""Where a conversation is, as its stored record has it."""

from __future__ import annotations

from typing import NamedTuple

from ..azure.places import Place
from ..config.settings import Settings
from . import session_files

_HOSTING = {True: "azure", False: "other", None: ""}


class Whereabouts(NamedTuple):
    """A model's name, and the place that the model had when the conversation was on it."""

    model: str
    place: Place

    @classmethod
    def of(cls, settings: Settings, model: str) -> Whereabouts:
        """Returns those of a conversation on a model."""
        return cls(model, settings.models[model][0].chosen_place)

    @classmethod
    def from_record(cls, stored: session_files.Whereabouts) -> Whereabouts | None:
        """Returns None for a conversation that has not been placed."""
        if not stored["model"]:
            return None
        hosting = {word: value for value, word in _HOSTING.items()}
        place = Place(
            resource=stored["resource"],
            tenant=stored["tenant"],
            sku=stored["sku"],
            region=stored["region"],
            is_on_azure=hosting.get(stored["hosting"]),
            account=stored["account"],
        )
        return cls(stored["model"], place)

    def to_record(self) -> session_files.Whereabouts:
        """Returns them as they are stored."""
        place = self.place
        return {
            "model": self.model,
            "resource": place.resource,
            "tenant": place.tenant,
            "sku": place.sku,
            "region": place.region,
            "hosting": _HOSTING[place.is_on_azure],
            "account": place.account,
        }
