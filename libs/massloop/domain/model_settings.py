"""The settings that name a model."""

from typing import Literal
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from massloop.domain.documents import Document

Role = Literal["executor", "evaluator", "optimizer"]


class ModelSettings(Document):
    name: str = Field(min_length=1)
    """A hub name or a folder, which wins if it exists. With `url`, the served name."""
    url: str | None = None
    """An OpenAI-compatible server, such as http://127.0.0.1:8000/v1. Without one the model runs in
    the process. It cannot hold a key."""
    api_key_env: str = Field("OPENAI_API_KEY", pattern=r"^[A-Z_][A-Z0-9_]*$")
    """The environment variable that holds the server's key. Its name ends in _KEY."""
    base: str | None = None
    """With `url`: the hub name or folder of the served weights, if `name` is not that."""
    revision: str | None = None
    """The hub revision of the weights."""
    context_tokens: int | None = Field(None, ge=256)
    """The context length. By default the model's own, else 32,768."""
    temperature: float = Field(0.6, ge=0, le=2)
    """Sampling temperature."""
    top_p: float = Field(0.95, gt=0, le=1)
    """Nucleus sampling."""
    top_k: int = Field(0, ge=0)
    """Top-k sampling; 0 turns it off."""

    @property
    def weights(self) -> str:
        """Where the base model's files are."""
        return self.base or self.name

    @field_validator("api_key_env")
    @classmethod
    def _is_not_the_services_own(cls, name: str) -> str:
        # Whoever starts a run chooses both, and a server also holds HF_TOKEN and the like.
        if name.startswith(("AWS_", "MASSLOOP_")) or not name.endswith("_KEY"):
            raise ValueError(
                "its value is sent to `url`, so its name must end in _KEY, and not start with "
                "AWS_ or MASSLOOP_; put the model's key in such a variable"
            )
        return name

    @field_validator("url")
    @classmethod
    def _is_a_plain_url(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url)
        if parts.username or parts.password or parts.query:
            raise ValueError("the URL is logged, so it cannot hold a key; use api_key_env")
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("write it in full, as in http://127.0.0.1:8000/v1")
        return url.rstrip("/")


class Roles(Document):
    """Another model for a part. It inherits nothing from `model`, and is never trained."""

    executor: ModelSettings | None = None
    """Runs episodes."""
    evaluator: ModelSettings | None = None
    """Judges them."""
    optimizer: ModelSettings | None = None
    """Proposes workflows."""

    @field_validator("*", mode="before")
    @classmethod
    def _may_repeat_the_model_key(cls, value: object) -> object:
        return value["model"] if isinstance(value, dict) and set(value) == {"model"} else value
