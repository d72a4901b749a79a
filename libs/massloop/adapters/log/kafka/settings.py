"""The MASSLOOP_KAFKA_ variables. No message here repeats a value, which could be a password."""

import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from massloop.errors import InputError

PREFIX = "MASSLOOP_KAFKA_"
_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_MECHANISMS = ("SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN")
_LOGIN = ("USERNAME", "PASSWORD")
_FILES = ("CA_FILE", "CERT_FILE", "KEY_FILE")


@dataclass(frozen=True)
class KafkaSettings:
    protocol: str = _PROTOCOLS[0]
    mechanism: str = _MECHANISMS[0]
    username: str = ""
    password: str = field(default="", repr=False)
    tls: ssl.SSLContext | None = None
    replication: int = 0
    """The fewest copies of the topic. With 0, a new one gets three, or as many as can be had."""
    partitions: int = 8
    """For a topic that massloop creates."""

    @classmethod
    def read(cls, environment: Mapping[str, str]) -> "KafkaSettings":
        # A Secret that was made from a file ends in a line break.
        given = {
            name.removeprefix(PREFIX): value.rstrip("\r\n")
            for name, value in environment.items()
            if name.startswith(PREFIX) and value.strip()
        }
        protocol = _choice(given, "SECURITY_PROTOCOL", _PROTOCOLS)
        sasl, tls = protocol.startswith("SASL"), protocol.endswith("SSL")
        for name in _LOGIN if sasl else ():
            if name not in given:
                raise InputError(f"{protocol} needs {PREFIX}{name}; set it")
        for names, used, fitting in ((_LOGIN, sasl, "SASL_SSL"), (_FILES, tls, "SSL or SASL_SSL")):
            if not used and (unused := [name for name in names if name in given]):
                raise InputError(
                    f"{PREFIX}{unused[0]} is set, and {protocol} would not use it; set "
                    f"{PREFIX}SECURITY_PROTOCOL to {fitting}"
                )
        return cls(
            protocol,
            _choice(given, "SASL_MECHANISM", _MECHANISMS),
            given.get("USERNAME", ""),
            given.get("PASSWORD", ""),
            _tls(given) if tls else None,
            _count(given, "REPLICATION", cls.replication),
            _count(given, "PARTITIONS", cls.partitions),
        )


def _choice(given: Mapping[str, str], name: str, choices: tuple[str, ...]) -> str:
    value = given.get(name, choices[0]).strip().upper()
    if value not in choices:
        raise InputError(f"{PREFIX}{name} must be one of {', '.join(choices)}")
    return value


def _count(given: Mapping[str, str], name: str, default: int) -> int:
    if name not in given:
        return default
    text = given[name].strip()
    if not (text.isdecimal() and len(text) <= 4 and 1 <= int(text) <= 1_000):
        raise InputError(f"{PREFIX}{name} must be a whole number from 1 to 1000")
    return int(text)


def _tls(given: Mapping[str, str]) -> ssl.SSLContext:
    for name in filter(given.__contains__, _FILES):
        try:
            Path(given[name]).open("rb").close()
        except OSError as error:
            raise InputError(
                f"cannot read the file that {PREFIX}{name} names: {error.strerror}"
            ) from None
    if ("CERT_FILE" in given) != ("KEY_FILE" in given):
        raise InputError(f"set both {PREFIX}CERT_FILE and {PREFIX}KEY_FILE, or neither")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if "CA_FILE" in given:
            context.load_verify_locations(given["CA_FILE"])
        else:
            context.load_default_certs()
    except ssl.SSLError:
        raise InputError(f"{PREFIX}CA_FILE must name a file of PEM certificates") from None
    if "CERT_FILE" in given:
        try:
            # With no password given, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(given["CERT_FILE"], given["KEY_FILE"], password="")
        except ssl.SSLError:
            raise InputError(
                f"{PREFIX}CERT_FILE and {PREFIX}KEY_FILE must name a PEM certificate and its own "
                "key, with no passphrase"
            ) from None
    return context
