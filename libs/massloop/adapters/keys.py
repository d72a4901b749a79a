"""Ed25519 keys in files, in OpenSSH's formats."""

import os
from dataclasses import dataclass
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from massloop.adapters.folders import drafted
from massloop.errors import InputError

PASSPHRASE = "MASSLOOP_KEY_PASSPHRASE"
_MAX_BYTES = 1 << 20


@dataclass(frozen=True)
class KeyFolder:
    """MASSLOOP_KEYS: one holder's folder from `massloop secrets`, or a folder of several."""

    path: Path

    def file(self, service: str, name: str) -> Path:
        own = self.path / service
        path = (own if own.is_dir() else self.path) / name
        if not os.path.lexists(path):
            raise InputError(
                f"MASSLOOP_KEYS={self.path} has no {path.relative_to(self.path)}; give it the "
                f"{service}'s folder or Secret from massloop secrets init"
            )
        return path


def new_private_key() -> bytes:
    return Ed25519PrivateKey.generate().private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.OpenSSH,
        serialization.NoEncryption(),
    )


def public_line(key: Ed25519PrivateKey) -> bytes:
    form = (serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
    return key.public_key().public_bytes(*form) + b"\n"


def write_key_pair(path: Path) -> Path:
    """Write FILE, for its owner alone, and FILE.pub. Returns the latter."""
    public = path.with_name(f"{path.name}.pub")
    if taken := next(filter(os.path.lexists, (path, public)), None):
        raise InputError(f"{taken} exists, and a key is never overwritten; choose another name")
    with drafted(path) as private_file, drafted(public) as public_file:
        os.fchmod(private_file.fileno(), 0o600)
        private_file.write(new_private_key())
        private_file.flush()
        public_file.write(public_line(read_private_key(Path(private_file.name))))
    return public


def read_private_key(path: Path) -> Ed25519PrivateKey:
    data, key = read_secret(path).encode(), None
    try:
        try:
            key = serialization.load_ssh_private_key(data, None)
        except TypeError:
            key = serialization.load_ssh_private_key(data, os.environ.get(PASSPHRASE, "").encode())
    except (ValueError, TypeError, UnsupportedAlgorithm):
        pass
    if not isinstance(key, Ed25519PrivateKey):
        raise InputError(
            f"{path} is not a private Ed25519 key in OpenSSH format, or {PASSPHRASE} does not "
            "open it. massloop keygen makes one; the file without .pub is the private half"
        )
    return key


def read_public_key(path: Path) -> str:
    """In hex, as mandates hold keys."""
    return parse_public_key(read_secret(path), str(path))


def read_public_keys(path: Path) -> list[str]:
    """One a line, as in authorized_keys."""
    lines = enumerate(map(str.strip, read_secret(path).splitlines()), 1)
    keys = [parse_public_key(line, f"{path}:{at}") for at, line in lines if line[:1] not in "#"]
    if not keys:
        raise InputError(f"{path} holds no key; give the .pub file of a principal")
    return keys


def parse_public_key(text: str, place: str) -> str:
    try:
        key = serialization.load_ssh_public_key(text.strip().encode())
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise InputError(f"{place} is not a public Ed25519 key; give the .pub file of the pair")
    return key.public_bytes_raw().hex()


def read_secret(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(_MAX_BYTES)
    except OSError as error:
        raise InputError(f"cannot read the key {path}: {error.strerror}") from None
