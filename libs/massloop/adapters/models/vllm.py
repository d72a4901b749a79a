"""The command that starts vLLM as a config needs it."""

import json
import math
import os
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import pairwise
from pathlib import Path

from massloop.adapters.models.files import model_type, read_model_files
from massloop.adapters.models.plugin.massloop_gpus import Gpu, visible_gpus
from massloop.adapters.models.reply_form import Template
from massloop.adapters.models.template import TOOLS_TEMPLATE
from massloop.adapters.models.vllm_parsers import TOLD_OF_THINKING, WITHOUT_TEMPLATE, parsers_for
from massloop.domain.documents import JsonObject
from massloop.domain.names import base_name
from massloop.domain.settings import Settings
from massloop.errors import InputError

LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
MEMORY_SHARE = 0.92
"""vLLM's own default."""
SMALL_CARD_BYTES = 32 << 30
_CUDA_BYTES = 1 << 30
"""What a process takes on a card before vLLM looks at the free memory."""
_NO_SLEEP = "--no-enable-sleep-mode"
_OPTIONS = "--default-chat-template-kwargs"
PLUGIN_FOLDER = Path(__file__).with_name("plugin")


@dataclass(frozen=True)
class MergedBase:
    digest: str
    folder: Path


def vllm_command(
    settings: Settings,
    host: str,
    port: int,
    cache: Path,
    python: str | None = None,
    merged: MergedBase | None = None,
    extra: Sequence[str] = (),
) -> tuple[list[str], dict[str, str]]:
    """The arguments, and the variables to add to the environment. `extra` overrides the rest.

    It runs `vllm` from PATH, or the vLLM that is installed for `python`.
    """
    model = settings.model
    weights, revision = (str(merged.folder), None) if merged else (model.weights, model.revision)
    parser_flags, environment, extra = _parsing(settings, weights, revision, extra)
    module = ["-m", "vllm.entrypoints.openai.api_server", "--model"]
    argv = [python, *module] if python else ["vllm", "serve"]
    # A merged base must not answer to the original's name.
    names = [base_name(merged.digest)] if merged else [model.name, base_name()]
    argv += [weights, "--served-model-name", *names]
    argv += ["--host", host, "--port", str(port)]
    # The model's own context may need more memory than the card has. Runs ask what it came to.
    argv += ["--max-model-len", str(model.context_tokens or "auto")]
    if (share := _memory_share(gpus := visible_gpus())) < MEMORY_SHARE:
        argv += ["--gpu-memory-utilization", str(share)]
    # Otherwise the model's own sampling defaults fill in whatever the config leaves off.
    argv += ["--generation-config", "vllm"]
    # A model that is free to write whitespace may write nothing else.
    bounded = {"backend": "xgrammar", "disable_any_whitespace": True}
    argv += ["--structured-outputs-config", json.dumps(bounded), *parser_flags]
    if revision:
        argv += ["--revision", revision, "--tokenizer-revision", revision]
    environment |= {"VLLM_NO_USAGE_STATS": "1", "VLLM_CACHE_ROOT": str(cache.resolve() / "vllm")}
    argv += ["--middleware", "massloop_vllm.Middleware"]
    paths = filter(None, [str(PLUGIN_FOLDER), os.environ.get("PYTHONPATH")])
    environment["PYTHONPATH"] = os.pathsep.join(paths)
    # In the environment, since any user can read a process's arguments.
    if model.names_key and (key := os.environ.get(model.api_key_env, "").strip()):
        environment["VLLM_API_KEY"] = key
    if settings.training.enabled:
        rank = str(_max_rank(settings))
        # A generation and its parent are compared side by side, or in turns on a small card.
        crowded = int(rank) > 128 and any(0 < gpu.total_bytes < SMALL_CARD_BYTES for gpu in gpus)
        argv += ["--enable-lora", "--max-lora-rank", rank, "--max-loras", "1" if crowded else "2"]
        fetcher = [sys.executable, "-P", "-m", "massloop.adapters.models.fetch_adapters", rank]
        environment |= {
            "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "True",
            "MASSLOOP_FETCHER": json.dumps([*fetcher, merged.digest] if merged else fetcher),
        }
        if gpus and settings.training.device != "cpu" and _NO_SLEEP not in extra:
            argv += ["--enable-sleep-mode"]
            environment["MASSLOOP_GPUS"] = " ".join(gpu.uuid for gpu in gpus)
    return [*argv, *extra], environment


def _memory_share(gpus: Sequence[Gpu]) -> float:
    """vLLM refuses to start if less than its share is free, as on a card that drives a screen."""
    if not gpus or not gpus[0].total_bytes:
        return MEMORY_SHARE
    share = (gpus[0].free_bytes - _CUDA_BYTES) / gpus[0].total_bytes
    return max(math.floor(share * 100) / 100, 0.1)


def _parsing(
    settings: Settings, weights: str, revision: str | None, extra: Sequence[str]
) -> tuple[list[str], dict[str, str], list[str]]:
    """Flags and variables for reading the model's replies, and what is left of `extra`."""
    options, extra = _template_options(extra)
    flags = ["--enable-auto-tool-choice", "--tool-strict-level", "parameter"]
    environment = {}
    template, parsers = None, WITHOUT_TEMPLATE.get(model_type(weights, revision))
    if given := _value_of("--chat-template", extra):
        template = Template(given if "{" in given else _read(Path(given)))
    elif not parsers or settings.training.enabled:
        files = read_model_files(weights, revision)
        template = Template(files.template)
        flags += [] if files.has_own_template else ["--chat-template", str(TOOLS_TEMPLATE)]
    parsers = parsers or (parsers_for(template) if template else None)
    chosen = _value_of("--tool-call-parser", extra)
    if not parsers and not chosen:
        raise InputError(
            f"massloop does not know which of vLLM's parsers reads the tool calls of {weights}. "
            "Name it after --, as in `massloop serve model -- --tool-call-parser NAME`, with "
            "--reasoning-parser NAME if the model reasons. Its model card should give both."
        )
    # massloop's own template can show reasoning, but says nothing of whether a model writes any.
    if parsers and parsers.reasoning and str(TOOLS_TEMPLATE) not in flags:
        flags += ["--reasoning-parser", parsers.reasoning]
        if template and parsers.reasoning in TOLD_OF_THINKING:
            options = {"enable_thinking": template.thinks(options)} | options
    if parsers and not chosen:
        forms = _forms(template, parsers.tool, options) if template and parsers.exact else ""
        flags += ["--tool-call-parser", "massloop" if forms else parsers.tool]
        if forms:
            flags += ["--tool-parser-plugin", str(PLUGIN_FOLDER / "massloop_parser.py")]
            environment["MASSLOOP_REPLY_FORMS"] = forms
    return [*flags, *([_OPTIONS, json.dumps(options)] if options else [])], environment, extra


def _read(template: Path) -> str:
    try:
        return template.read_text("utf-8")
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read --chat-template {template}: {error}") from None


def _forms(template: Template, parser: str, options: JsonObject) -> str:
    """For the plugin. A request may turn thinking on or off."""
    on, off = (template.form(options | {"enable_thinking": each}) for each in (True, False))
    if not (on and off):
        return ""
    thinks = template.thinks(options)
    return json.dumps({"parser": parser, "thinks": thinks, "on": asdict(on), "off": asdict(off)})


def _template_options(extra: Sequence[str]) -> tuple[JsonObject, list[str]]:
    """The user's, taken out of their flags: vLLM would let them replace ours, not add to them."""
    try:
        options = json.loads(_value_of(_OPTIONS, extra) or "{}")
    except ValueError:
        options = None
    if not isinstance(options, dict) or any(_name(a).startswith(f"{_OPTIONS}.") for a in extra):
        raise InputError(
            f"""give {_OPTIONS} a JSON object, such as '{{"enable_thinking": true}}'"""
        )
    pairs = pairwise(["", *extra])
    return options, [
        one for last, one in pairs if _OPTIONS not in (last.replace("_", "-"), _name(one))
    ]


def _value_of(flag: str, arguments: Sequence[str]) -> str | None:
    values = [
        one.partition("=")[2] if "=" in one else following
        for one, following in pairwise([*arguments, ""])
        if _name(one) == flag
    ]
    return values[-1] if values else None


def _name(argument: str) -> str:
    return argument.partition("=")[0].replace("_", "-")


def _max_rank(settings: Settings) -> int:
    """vLLM sets memory aside by rank. With no limit given, it gets what the last cycle needs."""
    needed = settings.training.max_rank
    if settings.generations and "max_rank" not in settings.training.model_fields_set:
        needed = min(needed, settings.training.rank * settings.generations)
    return min(rank for rank in LORA_RANKS if rank >= needed)
