"""What a model's small files say about it, read with no PyTorch and no weights."""

import json
import logging
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from massloop.adapters.models.template import TOOLS_TEMPLATE, choose_template
from massloop.domain.documents import JsonObject
from massloop.errors import FatalError, InputError, OutageError

DEFAULT_CONTEXT_TOKENS = 32_768


@dataclass(frozen=True)
class ModelFiles:
    architecture: str
    context_tokens: int
    window_tokens: int | None
    """The sliding window of its attention, if it has one."""
    template: str
    """The chat template to use with it."""

    @property
    def has_own_template(self) -> bool:
        return self.template != TOOLS_TEMPLATE.read_text()


def require_local_extra() -> None:
    missing = [name for name in ("torch", "transformers", "llguidance") if not find_spec(name)]
    if missing:
        raise FatalError(
            f"running a model in this process needs {', '.join(missing)}. "
            'Run pip install ".[local]" in massloop\'s source folder, or set model.url to a server.'
        )


@lru_cache(maxsize=8)
def read_model_files(name: str, revision: str | None) -> ModelFiles:
    """Raises InputError for a model that is not there or not usable, or OutageError."""
    config = _json(name, revision, "config.json")
    tokenizer = _json(name, revision, "tokenizer_config.json")
    if not config or not tokenizer:
        raise InputError(
            f"{name} is not a Transformers model: it needs config.json and tokenizer_config.json"
        )
    own = tokenizer.get("chat_template") or ""
    if isinstance(own, list):
        own = {entry["name"]: entry["template"] for entry in own}
    if not own and (separate := _find(name, revision, "chat_template.jinja")):
        own = separate.read_text(encoding="utf-8")
    added = tokenizer.get("added_tokens_decoder", {}).values()
    added = added or _json(name, revision, "tokenizer.json").get("added_tokens", [])
    try:
        template = choose_template(name, own, [token["content"] for token in added])
    except FatalError as error:
        raise InputError(str(error)) from None
    text = config.get("text_config", config)
    return ModelFiles(
        architecture=config.get("model_type", ""),
        context_tokens=text.get("max_position_embeddings") or DEFAULT_CONTEXT_TOKENS,
        window_tokens=text.get("sliding_window") if text.get("use_sliding_window", True) else None,
        template=template,
    )


def model_type(name: str, revision: str | None) -> str:
    """Of a model that may have no chat template."""
    return str(read_config(name, revision).get("model_type", ""))


def read_config(name: str, revision: str | None) -> JsonObject:
    """Its config.json, which is empty if there is none."""
    return _json(name, revision, "config.json")


def has_weights(name: str, revision: str | None) -> bool:
    """Whether they are on this machine already."""
    if Path(name).is_dir():
        return True
    from huggingface_hub import try_to_load_from_cache

    files = ("model.safetensors", "model.safetensors.index.json")
    return any(isinstance(try_to_load_from_cache(name, f, revision=revision), str) for f in files)


def _json(name: str, revision: str | None, file: str) -> dict[str, Any]:
    path = _find(name, revision, file)
    try:
        fields = json.loads(path.read_bytes()) if path else {}
    except ValueError:
        fields = None
    if not isinstance(fields, dict):
        raise InputError(f"{path} is not a JSON object; fetch the model again")
    return fields


def _find(name: str, revision: str | None, file: str) -> Path | None:
    if Path(name).is_dir():
        return Path(name, file) if Path(name, file).is_file() else None
    if not find_spec("huggingface_hub"):
        raise InputError(
            f"{name} is not a folder, and fetching it needs the `local` extra. "
            'Run pip install ".[local]" in massloop\'s source folder.'
        )
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    unknown = InputError(
        f"the model {name}{f' at revision {revision}' if revision else ''} is neither a folder nor "
        "available on the Hugging Face hub. Check its name; a private model needs HF_TOKEN."
    )
    try:
        cached = try_to_load_from_cache(name, file, revision=revision)
        if cached is not None:
            return Path(cached) if isinstance(cached, str) else None
        return Path(hf_hub_download(name, file, revision=revision))
    except errors.RemoteEntryNotFoundError:
        return None
    except errors.HFValidationError:
        raise unknown from None
    except OSError as error:
        response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        if response is not None and response.status_code in (400, 401, 403, 404):
            raise unknown from None
        raise OutageError(
            f"cannot fetch {file} of {name} from the Hugging Face hub: "
            f"{str(error).splitlines()[0]} Check the network, or name a local folder."
        ) from error
