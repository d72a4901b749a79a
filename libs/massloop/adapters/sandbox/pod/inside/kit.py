"""Copies this Python to a folder from which it runs in any image: the pod's first step.

It takes the modules that the runner and the supervisor load, the libraries that those link, and
the C library's own loader.
"""

import importlib
import marshal
import re
import shutil
import subprocess
import sys
from importlib.machinery import ExtensionFileLoader, SourceFileLoader
from importlib.util import MAGIC_NUMBER
from pathlib import Path

_RUNNER = "massloop.adapters.sandbox.pod.inside.runner"
_LOADED_LATE = ("concurrent.futures.thread", "encodings.idna", "encodings.ascii", "pwd")


def build(kit: Path) -> None:
    for name in (_RUNNER, *_LOADED_LATE):
        importlib.import_module(name)
    library = kit / sys.platlibdir / "python{}.{}".format(*sys.version_info)
    for folder in (kit / "bin", kit / "lib", library / "lib-dynload"):
        folder.mkdir(parents=True, exist_ok=True)
    (library / "os.py").touch()  # By which Python finds its home. The module itself is built in.
    linked = [str(Path(sys.executable).resolve())]
    shutil.copy(linked[0], kit / "bin/interpreter")
    for name, module in list(sys.modules.items()):
        spec = getattr(module, "__spec__", None)
        if not spec or spec.name != name or not spec.origin:
            continue
        place = library.joinpath(*name.split("."))
        place /= "__init__" if spec.submodule_search_locations is not None else ""
        place.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(spec.loader, SourceFileLoader):
            code = marshal.dumps(spec.loader.get_code(name))
            place.with_suffix(".pyc").write_bytes(MAGIC_NUMBER + bytes(12) + code)
        elif isinstance(spec.loader, ExtensionFileLoader):
            shutil.copy(spec.origin, place.parent)
            linked.append(spec.origin)
    listing = subprocess.check_output(["ldd", *linked], text=True)
    for name, path in set(re.findall(r"^\t(?:(\S+) => )?(/\S+) \(0x", listing, re.M)):
        shutil.copy(path, kit / "lib" / name if name and "/" not in name else kit / "loader")


if __name__ == "__main__":
    build(Path(sys.argv[1]))
