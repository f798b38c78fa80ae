"""The optional azure-identity package, which opens connections and starts programs of its own."""

from __future__ import annotations

from typing import Any


class Identity:
    """A managed or workload identity."""

    def __init__(self, tenant: str) -> None:
        self._tenant = tenant
        self._credential: Any = None

    def fetch_token(self, scope: str) -> tuple[str, float]:
        """Blocks until it has a token and its expiry. Raises ImportError or ValueError."""
        from azure.core.exceptions import AzureError
        from azure.identity import DefaultAzureCredential

        if self._credential is None:
            self._credential = DefaultAzureCredential(additionally_allowed_tenants=[self._tenant])
        try:
            token = self._credential.get_token(scope, tenant_id=self._tenant or None)
        except AzureError as error:
            raise ValueError(error) from None
        return token.token, token.expires_on
