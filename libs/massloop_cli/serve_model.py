"""`massloop serve model`: vLLM as a config needs it, with adapters from the artifact store."""

import os
import re
import shlex
import shutil
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

from massloop.adapters.artifacts.merged import unpacked_base
from massloop.adapters.artifacts.trees import Tree
from massloop.adapters.gpus.readiness import serving_problem
from massloop.adapters.home import Home
from massloop.adapters.models.plugin.massloop_gpus import LOOK_SECONDS, GpuLocks, visible_gpus
from massloop.adapters.models.published import NAMESPACE, Published
from massloop.adapters.models.vllm import MergedBase, vllm_command
from massloop.adapters.rpc.transport import is_loopback, split
from massloop.domain.documents import DIGEST_PATTERN
from massloop.domain.settings import ModelSettings
from massloop.errors import FatalError, InputError
from massloop.project.config import load_settings
from massloop_cli.output import note


def serve_model(
    home: Home,
    config: Path,
    overrides: list[str],
    listen: str | None,
    python: str | None,
    extra: list[str],
    base: str | None = None,
) -> None:
    """Replace this process with vLLM."""
    settings = load_settings(config, overrides)
    address = listen or urlsplit(settings.model.url or "").netloc or "127.0.0.1:8000"
    if not is_loopback(address):
        settings = settings.model_copy(update={"model": _with_key(settings.model, address)})
    host, port = split(address)
    # vLLM compiles kernels with the ninja that is installed beside it.
    path = os.pathsep.join([os.environ.get("PATH", os.defpath), str(Path(sys.prefix, "vllm/bin"))])
    program = shutil.which(python or "vllm", path=path)
    if program is None:
        raise FatalError(
            f"cannot run {python or 'vllm'}; run `make gpu` in massloop's source folder, "
            "or give --python"
        )
    if settings.training.enabled:
        # A wrong store fails now, not after hours of training.
        Published(home.key_values(NAMESPACE)).names()
    if problem := serving_problem(settings):
        note(problem)
    merged = _fetch(home, base) if base else None
    _wait_for_training()
    arguments, environment = vllm_command(
        settings, host, port, home.folder("cache"), python, merged, extra
    )
    note(shlex.join(arguments))
    environment |= {"MASSLOOP_HOME": str(home.path), "PATH": path}
    os.execve(program, arguments, {**os.environ, **environment})


def _wait_for_training() -> None:
    locks = GpuLocks([gpu.uuid for gpu in visible_gpus()])
    if locks.wanted():
        note("Waiting for a training to leave the GPU")
    while locks.wanted():
        time.sleep(LOOK_SECONDS)


def _with_key(model: ModelSettings, address: str) -> ModelSettings:
    if not os.environ.get(model.api_key_env, "").strip():
        raise InputError(
            f"{address} is not a loopback address, so the model server needs a key. "
            f"Set {model.api_key_env}, here and for the services, and name it in model.api_key_env."
        )
    return model.model_copy(update={"send_api_key": True})


def _fetch(home: Home, digest: str) -> MergedBase:
    if not re.fullmatch(DIGEST_PATTERN, digest):
        raise InputError(f"--base {digest!r} is not a digest; one is sha256: and 64 hex digits")
    artifacts = home.artifacts()
    try:
        is_model = "config.json" in artifacts.get_document(digest, Tree).files()
    except (ValueError, AttributeError):
        is_model = False
    if not is_model:
        raise InputError(
            f"--base {digest} is not a merged base; `massloop status` gives its digest"
        )
    note(f"Fetching the merged base {digest}")
    return MergedBase(digest, unpacked_base(artifacts, digest, home.folder("cache")))
