"""What one process is to serve, checked as far as that needs no connection."""

from collections.abc import Sequence
from dataclasses import dataclass

from massloop.adapters.home import Home
from massloop.adapters.rpc.transport import loopback, split
from massloop.errors import InputError
from massloop.governance.mandate import SERVICES, Service


@dataclass(frozen=True)
class Plan:
    home: Home
    services: Sequence[Service]
    listen: str
    replicas: Sequence[str] = ()
    slots: int = 0
    trusted: Sequence[str] = ()
    metrics: str | None = None
    embedded: bool = False
    drain_seconds: float = 0

    @property
    def workers(self) -> list[Service]:
        return [service for service in self.services if service != "controller"]

    @property
    def controls(self) -> bool:
        return "controller" in self.services

    @property
    def holds_sealed(self) -> bool:
        return self.controls or "authority" in self.services

    def check(self) -> None:
        if (self.replicas or self.trusted) and not self.controls:
            raise InputError("--replica and --trust are for a controller; serve one too")
        self._check_address("--listen", self.listen)
        if self.metrics:
            self._check_address("--metrics", self.metrics)
        for replica in self.replicas:
            named = replica.startswith("dns:")
            self._check_address("--replica", replica.removeprefix("dns:"), anywhere=named)
        if self.home.keys and self.controls and not self.trusted:
            raise InputError(
                "a controller with MASSLOOP_KEYS trusts only the principals that it is given; "
                "add --trust KEY.pub"
            )
        if self.home.keys and len(self.services) < len(SERVICES):
            self._require_shared_state()

    def _check_address(self, flag: str, address: str, *, anywhere: bool = False) -> None:
        try:
            split(address)
            if not anywhere and not self.home.keys:
                loopback(address)
        except InputError as error:
            raise InputError(f"{flag}: {error}") from None

    def _require_shared_state(self) -> None:
        """Or it would do its work in its own home, where no other service would find it."""
        home = self.home
        given = {"MASSLOOP_LOG": home.log, "MASSLOOP_ARTIFACTS": home.artifacts_at}
        if self.holds_sealed:
            given["MASSLOOP_SEALED"] = home.sealed_at
        if missing := [name for name, value in given.items() if not value]:
            raise InputError(
                f"services that run apart with MASSLOOP_KEYS share no home; set "
                f"{' and '.join(missing)}, alike for all of them"
            )
