"""Made-up names in place of the real ones."""

import re
from itertools import count, islice
from string import ascii_lowercase, digits

import numpy as np
import polars as pl

from jobfit.lab.synth.table import NAMES

_FIRST_NUMBER = 100_001
_LETTER_OF_DIGIT = dict(zip(digits, ascii_lowercase, strict=False))


class Disguise:
    """A number for each user, account, partition and family. No real name holds it, even in letters."""

    def __init__(self, real: pl.DataFrame, seed: int) -> None:
        names = {
            column: real[column].drop_nulls().unique(maintain_order=True).cast(pl.String) for column in NAMES
        }
        text = " ".join(name for column in names.values() for name in column)
        taken = set(re.findall(r"[0-9]+|[a-j]+", text))
        free = (number for number in count(_FIRST_NUMBER) if not _spellings(number) & taken)
        random = np.random.default_rng(seed).spawn(1)[0]
        self._numbers = {
            column: (each, random.permutation(list(islice(free, len(each)))).astype(np.int64))
            for column, each in names.items()
        }

    def __call__(self, jobs: pl.DataFrame) -> pl.DataFrame:
        return jobs.with_columns(
            pl.col(column)
            .cast(pl.String)
            .replace_strict(names, pl.Series(numbers), default=None, return_dtype=pl.Int64)
            for column, (names, numbers) in self._numbers.items()
        )


def in_letters(number: pl.Expr) -> pl.Expr:
    """For job names, since those that differ only in digits are one family."""
    return number.cast(pl.String).str.replace_many(_LETTER_OF_DIGIT)


def _spellings(number: int) -> set[str]:
    return {str(number), "".join(_LETTER_OF_DIGIT[digit] for digit in str(number))}
