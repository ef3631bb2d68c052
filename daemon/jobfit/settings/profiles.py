"""Where jobs of each profile are steered."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from jobfit.section import Section

PROFILE_NAME = re.compile(r"[a-z][a-z0-9_-]{0,63}")


def _one_name(name: str) -> str:
    if not re.fullmatch(r"[\w.+=-]{1,128}", name, re.ASCII):
        raise ValueError(f"{name!r} is not one name")
    return name


def _profile_name(name: str) -> str:
    if not PROFILE_NAME.fullmatch(name):
        raise ValueError(f"{name!r} is no profile's name (`jobfit profiles` lists them)")
    return name


_Name = Annotated[str, AfterValidator(_one_name)]


class SteeringRule(Section):
    partition: _Name | None = None
    prefer: _Name | None = None
    rank: Annotated[str, Field(pattern=r"^[^\x00-\x1f]+$", max_length=1000)] | None = None

    @model_validator(mode="after")
    def _says_where(self) -> Self:
        if not (self.partition or self.prefer or self.rank):
            raise ValueError("a rule needs a partition, a feature to prefer or a rank")
        if self.rank and (self.partition or self.prefer):
            raise ValueError("a rank is for HTCondor, and a partition or a feature for Slurm")
        return self


class ProfileSettings(Section):
    """Where jobs are steered, by their profile. Only in enforce mode."""

    steer: dict[Annotated[str, AfterValidator(_profile_name)], SteeringRule] = Field(default_factory=dict)
    """Rules by profile, such as { memory_heavy = { partition = "bigmem" } }. On Slurm a rule names a
    partition, a node feature to prefer, or both. On HTCondor it has a rank, which is a ClassAd expression."""
    least_confidence: float = Field(default=0.8, gt=0, lt=1)
    """A job is left alone unless its profile is at least this likely."""
