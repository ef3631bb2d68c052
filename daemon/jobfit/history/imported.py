"""What `jobfit import` has done."""

from dataclasses import asdict, dataclass

from jobfit.render.wording import counted
from jobfit.store.run_writer import Added
from jobfit.units import printable


@dataclass(frozen=True, slots=True, kw_only=True)
class Imported:
    store: str
    added: Added
    new_loads: int
    unchanged_loads: int
    unreadable: int
    doubted: dict[str, int]  # Jobs, by field.
    notes: list[str]

    def as_object(self) -> dict[str, object]:
        return {
            "store": self.store,
            **asdict(self.added),
            "unreadable": self.unreadable,
            "doubted": self.doubted,
            "notes": self.notes,
            "module_loads": {"new": self.new_loads, "unchanged": self.unchanged_loads},
        }

    def lines(self) -> list[str]:
        lines = [f"{printable(self.store)}: {self._counts()}."]
        if self.unreadable:
            lines.append(f"Lines or values that could not be read: {self.unreadable:,}.")
        if self.doubted:
            fields = ", ".join(f"{name} of {jobs:,}" for name, jobs in self.doubted.items())
            lines.append(f"Doubted, and kept out of learning: {fields}. See `jobfit jobs --doubted`.")
        return lines

    def _counts(self) -> str:
        added = self.added
        jobs = (
            f"{counted(added.new, 'new job')}, {added.updated:,} updated, {added.unchanged:,} already there"
        )
        if not self.new_loads and not self.unchanged_loads:
            return jobs
        loads = f"{counted(self.new_loads, 'new module load')}, {self.unchanged_loads:,} already there"
        return loads if added == Added() else f"{jobs}; {loads}"
