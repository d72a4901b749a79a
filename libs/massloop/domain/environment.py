"""What a task asks of the place where its commands run."""

import re
from urllib.parse import urlsplit

from pydantic import Field

from massloop.domain.documents import Digest, Document

DEFAULT_WORKDIR = "/app"
OWN_HOSTS = ("localhost", "127.0.0.1", "0.0.0.0", "::1")


def host_variable(value: str) -> tuple[str, str | None] | None:
    """The name and the default, if this is Harbor's `${NAME}` or `${NAME:-default}`."""
    match = re.fullmatch(r"\$\{([^}:]+)(?::-(.*))?\}", value)
    return (match[1], match[2]) if match else None


class TaskServer(Document):
    """An MCP server of a task's own. It has a `command` or a `url`."""

    name: str
    command: tuple[str, ...] = ()
    """Run in the task's container, where it speaks on standard input and output."""
    url: str = ""
    """As the task's container reaches it."""
    sse: bool = False
    """Whether `url` speaks the older HTTP with server-sent events, and not streamable HTTP."""
    headers: dict[str, str] = Field(default_factory=dict)

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def port(self) -> int:
        return urlsplit(self.url).port or 80


class EnvironmentSpec(Document):
    """All is optional. With no image of its own, a task gets `sandbox.image` or the host."""

    image: str | None = None
    """The name of a built image."""
    build: Digest | None = None
    """A `Tree` with a Dockerfile at its top, to build if there is no `image`."""
    build_seconds: float = Field(600, gt=0)
    """Time to build or pull it."""
    stock: bool = False
    """Whether the image is a plain distribution, for which the host's programs can stand in."""
    workdir: str | None = None
    """Where the workspace is. By default the image's working folder, or else /app."""
    user: str | None = None
    """Who runs commands, in place of the image's user."""
    variables: dict[str, str] = Field(default_factory=dict)
    """For every command. A value of `${NAME}` or `${NAME:-default}` asks for one of the host's."""
    memory_mb: int | None = Field(None, gt=0)
    """Holds where it is below `sandbox.memory_mb`."""
    cpus: float | None = Field(None, gt=0)
    offline: bool = False
    """Whether it goes without the network, whatever the settings allow."""
    pristine: bool = Field(False, exclude_if=lambda pristine: not pristine)
    """Whether `load` leaves out what was changed outside the workspace, as it does for a guard."""
    mcp_servers: tuple[TaskServer, ...] = Field((), exclude_if=lambda servers: not servers)

    @property
    def has_image(self) -> bool:
        return bool(self.image or self.build)

    @property
    def has_servers(self) -> bool:
        """They need a container, and what they hold in memory is in no snapshot."""
        return bool(self.mcp_servers)


class Verifier(Document):
    """How the environment of a task's sealed scripts differs from its agents'."""

    variables: dict[str, str] = Field(default_factory=dict)
    user: str | None = None
    offline: bool = False

    def over(self, spec: EnvironmentSpec, *, pristine: bool) -> EnvironmentSpec:
        own: dict[str, object] = {"user": self.user, "offline": self.offline, "pristine": pristine}
        own |= {"mcp_servers": ()}
        return spec.model_copy(update={**own, "variables": spec.variables | self.variables})
