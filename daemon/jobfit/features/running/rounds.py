"""The running jobs' samples, round by round, in the store and in memory.

In memory they are sorted by job, in compressed blocks of whole jobs. One block is open at a time.
"""

import io
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from jobfit.arrays import Integers
from jobfit.features.running.tables import TrackedJob, add_round, is_kept, pack, read_rounds, unpack
from jobfit.features.running.usage import (
    JOB_SCHEMA,
    SAMPLE_SCHEMA,
    SAMPLES_IN_A_PART,
    Usage,
    UsageInParts,
    by_job,
)
from jobfit.store.database import Store

_MIN_STEP_SECONDS = 0.01
_JOBS_SORTED_TOGETHER = 2500


class Rounds:
    def __init__(self, store: Store, cluster: str, open_ids: Sequence[int]) -> None:
        self._store = store
        self._cluster = cluster
        self._numbers = []
        ids = np.sort(np.array(open_ids, np.int64))
        pieces = defaultdict[int, list[bytes]](list)
        for number, packed in read_rounds(store, [cluster]):
            self._numbers.append(number)
            samples = _among(unpack([packed]), ids)
            places = np.searchsorted(ids, samples["id"].to_numpy()) // _JOBS_SORTED_TOGETHER
            for place in np.unique(places).tolist():
                pieces[place].append(_compress(samples.filter(places == place)))
        self._blocks = _blocks(by_job(map(pl.read_ipc, pieces.pop(place))) for place in sorted(pieces))

    def samples_of(self, ids: Sequence[int]) -> pl.DataFrame:
        return _samples_of(self._blocks, np.array(ids, np.int64))

    def add(self, jobs: Sequence[TrackedJob], now: float, also_ids: Sequence[int] = ()) -> UsageInParts:
        """`jobs` are sorted by id. Only their samples and those of `also_ids` stay, thinned with age."""
        number = self._numbers[-1] + 1 if self._numbers else 0
        ids = [each.watched.id for each in jobs]
        kept_ids = np.unique(np.array([*ids, *also_ids], np.int64))
        thinned = [earlier for earlier in self._numbers if not is_kept(earlier, number, len(jobs))]
        added = []

        def merged(new: pl.DataFrame) -> Iterator[pl.DataFrame]:
            while self._blocks:
                old = pl.read_ipc(self._blocks.pop(0))
                count = new["id"].search_sorted(old["id"][-1], "right")
                added.append(_after_the_last(old, new[:count]))
                new = new[count:]
                yield by_job([_among(old, kept_ids).filter(~pl.col("round").is_in(thinned)), added[-1]])
            added.append(new)
            yield new

        self._blocks = _blocks(merged(_frame(jobs, SAMPLE_SCHEMA, id=ids, round=[number] * len(jobs))))
        add_round(self._store, self._cluster, number, now, pack(pl.concat(added)), thinned)
        self._numbers = [earlier for earlier in self._numbers if earlier not in thinned] + [number]
        groups = [each.watched.group for each in jobs]
        return _InBlocks(
            _frame(jobs, JOB_SCHEMA, id=ids, group=groups, state=[None] * len(jobs)), self._blocks
        )


class _InBlocks(UsageInParts):
    def __init__(self, jobs: pl.DataFrame, blocks: Iterable[bytes]) -> None:
        self.jobs = jobs
        self._blocks = list(blocks)

    def only(self, ids: pl.Series) -> Usage:
        return Usage(_among(self.jobs, ids.to_numpy()), _samples_of(self._blocks, ids.to_numpy()))

    def _split(self) -> Iterator[tuple[slice, Usage]]:
        end = 0
        for samples in map(pl.read_ipc, self._blocks):
            start, end = end, end + samples["id"].n_unique()
            yield slice(start, end), Usage(self.jobs[start:end], samples)


def _among(rows: pl.DataFrame, ids: Integers) -> pl.DataFrame:
    return rows.filter(np.isin(rows["id"].to_numpy(), ids))


def _samples_of(blocks: Iterable[bytes], ids: Integers) -> pl.DataFrame:
    return pl.concat([SAMPLE_SCHEMA.to_frame(), *(_among(pl.read_ipc(block), ids) for block in blocks)])


def _compress(samples: pl.DataFrame) -> bytes:
    file = io.BytesIO()
    samples.rechunk().write_ipc(file, compression="zstd")
    return file.getvalue()


def _blocks(frames: Iterable[pl.DataFrame]) -> list[bytes]:
    """From frames of whole jobs, in the order of their ids. None is empty."""
    blocks, rest = [], SAMPLE_SCHEMA.to_frame()
    for frame in frames:
        rest = pl.concat([rest, frame])
        while rest.height > SAMPLES_IN_A_PART:
            end = rest["id"].search_sorted(rest["id"][SAMPLES_IN_A_PART], "right")
            blocks.append(_compress(rest[:end]))
            rest = rest[end:]
    return [*blocks, _compress(rest)] if rest.height else blocks


def _after_the_last(old: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    """A clock that is set back must not put samples out of order."""
    is_last = pl.col("id").ne_missing(pl.col("id").shift(-1))
    last = old.select("id", before="elapsed_seconds").filter(is_last)
    elapsed = pl.max_horizontal("elapsed_seconds", pl.col("before") + _MIN_STEP_SECONDS)
    return new.join(last, "id", "left", maintain_order="left").with_columns(elapsed).drop("before")


def _frame(jobs: Sequence[TrackedJob], schema: pl.Schema, **given: Sequence[object]) -> pl.DataFrame:
    """A column that is not given is the samples' field of that name."""
    columns = {
        name: given[name] if name in given else [getattr(each.job, name) for each in jobs] for name in schema
    }
    return pl.DataFrame(columns, schema, strict=False)
