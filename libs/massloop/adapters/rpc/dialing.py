"""How a caller reaches a port, and what it shows there."""

import os
import re
from dataclasses import dataclass, field

import grpc

from massloop.adapters.home import Home
from massloop.adapters.keys import KeyFolder, read_secret
from massloop.adapters.rpc import transport
from massloop.adapters.rpc.certificates import authority_pem, host_name
from massloop.adapters.rpc.listening import identity_of
from massloop.errors import InputError


@dataclass(frozen=True)
class Dialer:
    """With no keys, calls are not encrypted, and stay on this machine."""

    token: str = field(default="", repr=False)
    keys: KeyFolder | None = None

    @classmethod
    def of_operator(cls, home: Home) -> "Dialer":
        token, source = os.environ.get("MASSLOOP_TOKEN", "").strip(), "MASSLOOP_TOKEN"
        if not home.keys:
            if token:
                raise InputError(f"{source} needs MASSLOOP_KEYS, a folder with the server's ca.crt")
            return cls(home.token(create=False))
        if not token:
            source = str(home.keys.path / "token")
            if not os.path.lexists(source):
                raise InputError(
                    f"there is no {source}; set MASSLOOP_KEYS to an operator's folder, "
                    "operators/NAME from massloop secrets"
                )
            token = read_secret(home.keys.path / "token").strip()
        if not re.fullmatch(r"[!-~]{1,200}", token):
            raise InputError(f"{source} does not hold a token; massloop secrets grant makes one")
        return cls(token, home.keys)

    @classmethod
    def of_controller(cls, home: Home) -> "Dialer":
        return cls(keys=home.keys) if home.keys else cls(home.token())

    @property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        return transport.credentials(self.token) if self.token else ()

    def checked(self, address: str) -> str:
        transport.split(address)
        return address if self.keys else transport.loopback(address)

    def to_controller(self, address: str) -> grpc.Channel:
        if not self.keys:
            return grpc.insecure_channel(self._target(address), transport.CHANNEL_OPTIONS)
        trust = grpc.ssl_channel_credentials(authority_pem(self.keys.path / "ca.crt"))
        return grpc.secure_channel(self._target(address), trust, _expecting("controller"))

    def to_replica(self, address: str, role: str) -> grpc.aio.Channel:
        """Connects only to a process that holds the certificate of `role`."""
        if not self.keys:
            return grpc.aio.insecure_channel(self._target(address), transport.CHANNEL_OPTIONS)
        own = identity_of(self.keys, "controller")
        mutual = grpc.ssl_channel_credentials(
            authority_pem(self.keys.file("controller", "ca.crt")), own.key_pem, own.certificate_pem
        )
        return grpc.aio.secure_channel(self._target(address), mutual, _expecting(role))

    def _target(self, address: str) -> str:
        # Or a host named unix, say, would be taken for a scheme.
        return f"dns:///{self.checked(address)}"


def _expecting(role: str) -> tuple[tuple[str, object], ...]:
    return (*transport.CHANNEL_OPTIONS, ("grpc.ssl_target_name_override", host_name(role)))
