"""What one `module` command loaded."""

from typing import NamedTuple


class Module(NamedTuple):
    name: str
    version: str  # Empty where it has none.
    path: str
    asked: bool | None  # False if another module pulled it in.

    @property
    def full_name(self) -> str:
        return f"{self.name}/{self.version}" if self.version else self.name


class ModuleLoad(NamedTuple):
    user: str
    host: str
    time: float
    modules: tuple[Module, ...]
    raw_job_id: str | None = None
    array_job_id: str | None = None

    @property
    def whole_job_id(self) -> str | None:
        return self.array_job_id or self.raw_job_id
