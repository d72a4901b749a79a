"""Base images made from this machine's own files, so that no test needs a registry."""

import functools
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

BUSYBOX = "localhost/massloop-test-busybox:1"
"""Nothing but BusyBox."""
BASE = "localhost/massloop-test-base:1"
"""Also bash, and Debian's Python as `python` and `python3`."""
VARIABLES = {
    "CONTAINERS_CONF": str(Path(__file__).with_name("containers.conf")),
    "MASSLOOP_PULL": "never",
}


def podman(*arguments, check=True):
    command = ["podman", *map(str, arguments)]
    ran = subprocess.run(command, capture_output=True, text=True, env=os.environ | VARIABLES)
    assert not (check and ran.returncode), ran.stderr
    return ran.stdout


@functools.cache
def base_image(name=BASE):
    if podman("images", "--quiet", name):
        return name
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "root")
        _add_busybox(root)
        if name == BASE:
            _add_python(root)
        with tarfile.open(Path(folder, "root.tar"), "w") as archive:
            archive.add(root, ".")
        path = "ENV PATH=/usr/local/bin:/usr/bin:/bin"
        podman("import", "--change", path, Path(folder, "root.tar"), name)
    return name


def _add_busybox(root):
    for folder in ("bin", "etc", "root", "tmp", "usr/bin", "usr/local/bin"):
        (root / folder).mkdir(parents=True)
    (root / "tmp").chmod(0o1777)
    (root / "etc/passwd").write_text(
        "root:x:0:0::/root:/bin/sh\nworker:x:1000:1000::/tmp:/bin/sh\n"
    )
    (root / "etc/group").write_text("root:x:0:\nworker:x:1000:\n")
    busybox = shutil.copy(shutil.which("busybox"), root / "bin")
    for applet in set(subprocess.check_output([busybox, "--list"], text=True).split()):
        if applet != "busybox":
            (root / "bin" / applet).symlink_to("busybox")
    (root / "usr/bin/env").symlink_to("/bin/busybox")


def _add_python(root):
    python = Path("/usr/bin/python3").resolve()
    library = Path("/usr/lib", python.name)
    unused = shutil.ignore_patterns("test", "config-*", "sitecustomize.py")
    shutil.copytree(library, root / library.relative_to("/"), ignore=unused)
    programs = ["/bin/bash", str(python)]
    linked = subprocess.check_output(["ldd", *programs, *library.glob("lib-dynload/*")], text=True)
    extra = Path("/usr/lib").glob("*-linux-gnu/lib*")
    wheels_need = re.compile(r"lib(stdc\+\+|gcc_s|dl|pthread|rt|util)\.so\.\d+")
    needed = {*re.findall(r"(/\S+) \(0x", linked), *programs}
    for path in needed | {str(path) for path in extra if wheels_need.fullmatch(path.name)}:
        (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, root / path[1:])
    for name in ("python", "python3"):
        (root / "usr/bin" / name).symlink_to(python.name)
