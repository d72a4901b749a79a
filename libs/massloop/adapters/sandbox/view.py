"""What a confined command can read of the machine."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from massloop.adapters.sandbox.interpreter import PREFIX_PARTS, Interpreter
from massloop.domain.settings import SandboxSettings
from massloop.errors import FatalError

# Neither /usr nor /etc whole: images keep projects in /usr/src, and keys in /usr/local/etc.
_SOFTWARE = [
    Path(prefix, part) for prefix in ("/", "/usr", "/usr/local") for part in PREFIX_PARTS
] + [Path("/usr/share"), Path("/usr/local/share"), Path("/sys/devices/system/cpu")]
_ETC = """
    alternatives fonts group hosts ld.so.cache localtime magic matplotlibrc mime.types
    nsswitch.conf os-release passwd perl protocols python3* java* R services terminfo timezone
    ssl/certs ssl/cert.pem ssl/openssl.cnf pki/ca-trust pki/tls/certs pki/tls/cert.pem
"""
_ETC_FOR_NETWORK = "resolv.conf host.conf gai.conf"


@dataclass
class View:
    paths: list[Path] = field(default_factory=list)
    """Files and folders, resolved, none inside another."""
    links: dict[Path, str] = field(default_factory=dict)
    """The links outside them by which they are reached, and where each points."""


def build_view(settings: SandboxSettings, python: Interpreter, hidden: Sequence[Path]) -> View:
    """`hidden` is resolved. Built for each command, since folders come and go."""
    chosen = [Path(name).expanduser().absolute() for name in settings.readable]
    for path in chosen:
        if not os.path.exists(path):  # noqa: PTH110 - Path.exists raises where access is denied.
            raise FatalError(f"sandbox.readable names {path}, which does not exist. Remove it.")
        if path.resolve().parts[1:2] in ((), ("proc",), ("dev",)):
            raise FatalError(
                f"sandbox.readable names {path}, which would expose other processes or devices. "
                "Name only the folders that commands need."
            )
    names = f"{_ETC} {_ETC_FOR_NETWORK if settings.network else ''}".split()
    etc = [path for name in names for path in Path("/etc").glob(name)]
    view = View()
    wanted = (*_SOFTWARE, *etc, *python.needs, *chosen)
    real = {_resolve(path, view.links) for path in wanted if os.path.exists(path)}  # noqa: PTH110
    for path in sorted(real):
        if secret := next((folder for folder in hidden if path.is_relative_to(folder)), None):
            raise FatalError(
                f"commands need to read {path}, but it is in {secret}, which they must not read. "
                "Move one of the two, or change sandbox.readable or sandbox.python."
            )
        if real.isdisjoint(path.parents):
            view.paths.extend(_without(path, hidden, view.links))
    covered = {*view.paths, *hidden}
    view.links = {link: to for link, to in view.links.items() if covered.isdisjoint(link.parents)}
    return view


def _resolve(path: Path, links: dict[Path, str]) -> Path:
    """Resolve a path that exists, and note the links on the way."""
    here = Path("/")
    for part in path.parts[1:]:
        here = here.parent if part == ".." else here / part
        if here.is_symlink():
            links[here] = str(here.readlink())
            here = _resolve(here.parent / links[here], links)
    return here


def _without(path: Path, hidden: Sequence[Path], links: dict[Path, str]) -> Iterator[Path]:
    """`path` less the hidden folders. Landlock can only grant, so their neighbours are granted."""
    if path in hidden:
        return
    if not any(folder.is_relative_to(path) for folder in hidden):
        yield path
        return
    for child in sorted(path.iterdir()):
        if child.is_symlink():
            links[child] = str(child.readlink())
        else:
            yield from _without(child, hidden, links)
