"""The site's kinds of GPU."""

from typing import Annotated

from pydantic import Field

from jobfit.section import Section


class GpuType(Section):
    memory_gib: float = Field(gt=0, le=1e6)
    speed: float = Field(gt=0, le=1)  # As a share of the site's fastest GPU.
    shards: int | None = Field(default=None, ge=1, le=1_000_000)
    steer: bool = False


class GpuSettings(Section):
    """The GPU types, MIG slices and shards that jobs are advised to use, or steered to."""

    types: dict[Annotated[str, Field(pattern=r"^[0-9A-Za-z_.+-]{1,64}$")], GpuType] = Field(
        default_factory=dict
    )
    """By Slurm's name of the type, such as { "1g.10gb" = { memory_gib = 10, speed = 0.14, steer = true } }.
    speed is a share of your fastest GPU's. With shards = N, the name is your own, and stands for N shards.
    With steer, a job that names no type is sent there in enforce mode."""

    def gres(self, name: str) -> tuple[str, int]:
        """What one of that type is asked for as, and how many."""
        shards = self.types[name].shards
        return ("shard", shards) if shards else (f"gpu:{name}", 1)

    @property
    def steered(self) -> list[str]:
        return [name for name, kind in self.types.items() if kind.steer]
