"""A process's gRPC ports, each behind its gate."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import grpc

from massloop.adapters.keys import KeyFolder
from massloop.adapters.rpc import transport
from massloop.adapters.rpc.certificates import Identity, authority_pem, checked_identity
from massloop.adapters.rpc.guard import ControllerGate, Gate, HomeGate, OperatorGate
from massloop.adapters.rpc.tokens import TokenFile
from massloop.errors import FatalError, MassloopError
from massloop.governance.mandate import Service

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Port:
    server: grpc.aio.Server
    """Bound, and not yet started."""
    address: str
    """With the port filled in."""


def listen_at_home(address: str, token: str) -> Port:
    return _listen(transport.loopback(address), HomeGate(token), None)


def listen_for_operators(address: str, keys: KeyFolder) -> Port:
    gate = OperatorGate(TokenFile(keys.file("controller", "tokens.json")))
    return _listen(address, gate, _credentials(keys, ["controller"], mutual=False))


def listen_for_work(address: str, keys: KeyFolder, services: Sequence[Service]) -> Port:
    return _listen(address, ControllerGate(), _credentials(keys, services, mutual=True))


def identity_of(keys: KeyFolder, service: Service) -> Identity:
    own, authority = keys.file(service, f"{service}.tls"), keys.file(service, "ca.crt")
    return checked_identity(own, service, authority)


def _listen(address: str, gate: Gate, credentials: grpc.ServerCredentials | None) -> Port:
    server = grpc.aio.server(interceptors=[gate], options=transport.SERVER_OPTIONS)
    try:
        if credentials:
            port = server.add_secure_port(address, credentials)
        else:
            port = server.add_insecure_port(address)
    except RuntimeError:
        raise FatalError(
            f"cannot listen on {address}; is the port in use, or the address another machine's?"
        ) from None
    return Port(server, f"{address.rpartition(':')[0]}:{port}")


def _credentials(
    keys: KeyFolder, services: Sequence[Service], *, mutual: bool
) -> grpc.ServerCredentials:
    """A certificate for each service, chosen by the name that the caller asks for."""

    def read() -> tuple[list[tuple[bytes, bytes]], bytes]:
        identities = (identity_of(keys, service) for service in services)
        pairs = [(identity.key_pem, identity.certificate_pem) for identity in identities]
        return pairs, authority_pem(keys.file(services[0], "ca.crt"))

    current, complaint = read(), ""

    def renewed() -> grpc.ServerCertificateConfiguration | None:
        """gRPC asks before each handshake."""
        nonlocal current, complaint
        try:
            found = read()
        except MassloopError as error:
            if complaint != (complaint := str(error)):
                logger.warning("keeping the certificates in use: %s", error)
            return None
        if found == current:
            return None
        current = found
        return grpc.ssl_server_certificate_configuration(*found)

    first = grpc.ssl_server_certificate_configuration(*current)
    return grpc.dynamic_ssl_server_credentials(first, renewed, mutual)  # type: ignore[arg-type]
