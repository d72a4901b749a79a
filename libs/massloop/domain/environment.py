"""What a task asks of the place where its commands run."""

from pydantic import Field

from massloop.domain.documents import Digest, Document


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

    @property
    def has_image(self) -> bool:
        return bool(self.image or self.build)
