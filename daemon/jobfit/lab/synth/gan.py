"""The tabular GAN of Ishii, Takahashi, Shimomura and Takizawa, with real scales and bursts added."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from jobfit.arrays import Floats, Integers
from jobfit.extras import require, seeded_torch
from jobfit.lab.synth.comparison import Discriminator
from jobfit.lab.synth.table import (
    Bursts,
    Calendar,
    are_firsts,
    as_column,
    core_hours,
    failing_early,
    floats,
    group_numbers,
    run_starts,
    submit_times,
    within_limits,
    without_rare_requests,
)
from jobfit.units import DAY

_REQUESTS = ("cpus", "time_limit_seconds", "requested_memory_bytes")
_USAGE = ("elapsed_seconds", "peak_memory_bytes", "cpu_share", "wait_seconds")
_TIME_OF_DAY = "time_of_day"
# So many rows are drawn for each that is kept.
_SURPLUS = 1.7
_ROWS_AT_ONCE = 20_000
_MAX_KINDS = 30
_MAX_MODES = 10
_MIN_WEIGHT = 0.005
_FITTED_VALUES = 3000
_DEVIATIONS = 4
STEPS = 2000

_BATCH = 500
_NOISE = 32
_HIDDEN = 128
_LEARNING_RATE = 1e-3
_LAST_SHARE_OF_RATE = 0.05
# The critic judges several rows at once, so that it sees a generator that has only a few kinds of row.
_PACK = 5
_TEMPERATURE = 0.2  # Of the Gumbel softmax, by which a choice is drawn and still has a gradient.
_STEPS_A_REPORT = 20


class _Kinds(NamedTuple):
    """A job's fields that are no amounts, each numbered from 0."""

    day: Integers  # Of the week.
    state: Integers
    owner: Integers


class GanGenerator:
    def __init__(
        self,
        jobs: pl.DataFrame,
        calendar: Calendar,
        seed: int,
        advance: Callable[[int], None] = lambda steps: None,
        steps: int = STEPS,
    ) -> None:
        random = np.random.default_rng(seed)
        self._jobs = jobs = without_rare_requests(within_limits(jobs))
        self._calendar = calendar
        self._bursts = Bursts.of(jobs, calendar)
        offsets = calendar.offsets(jobs)
        known = [name for name in (*_REQUESTS, *_USAGE) if jobs[name].null_count() < jobs.height]
        numbers = {name: np.log1p(floats(jobs[name])) for name in known} | {_TIME_OF_DAY: offsets % DAY / DAY}
        self._modes = {name: Modes.of(values, random) for name, values in numbers.items()}
        self._kinds = _Kinds(
            day=offsets % calendar.period_seconds // DAY,
            state=_commonest(group_numbers(jobs, "state")),
            owner=_commonest(group_numbers(jobs, "user")),
        )
        coded = [self._modes[name].encode(values, random) for name, values in numbers.items()]
        positions = np.column_stack([position for _, position in coded])
        choices = np.column_stack([*(mode for mode, _ in coded), *self._kinds])
        sizes = [modes.count for modes in self._modes.values()] + [
            int(kind.max()) + 1 for kind in self._kinds
        ]
        self._gan = Gan(len(numbers), sizes, _seed(random))
        self._gan.train(positions, choices, steps, advance)
        # Adversarial filtering: a classifier learns to tell the two apart, and what fools it best is kept.
        # It is shown real rows that went through the same coding, or it would go by the coding's marks.
        real = self._decoded(positions, choices)
        real = random.permutation(real)[:_ROWS_AT_ONCE]
        self._discriminator = Discriminator(real, self._drawn(len(real), random))

    def _decoded(self, positions: Floats, choices: Integers) -> Floats:
        numbers = (
            each.decode(choices[:, at], positions[:, at]) for at, each in enumerate(self._modes.values())
        )
        return np.column_stack([*numbers, choices[:, len(self._modes) :]])

    def _drawn(self, count: int, random: np.random.Generator) -> Floats:
        return self._decoded(*self._gan.sample(count, _seed(random)))

    def _filtered(self, count: int, random: np.random.Generator) -> Floats:
        """A row is kept by its odds of being real. Keeping just the best would lose variety."""
        rows = self._drawn(round(count * _SURPLUS), random)
        order = np.argsort(self._discriminator.log_odds(rows) - random.gumbel(size=len(rows)))
        return rows[np.sort(order[:count])]

    def generate(self, count: int, days: range, random: np.random.Generator) -> pl.DataFrame:
        counts = np.diff([*range(0, count, _ROWS_AT_ONCE), count])
        rows = np.concatenate([self._filtered(int(part), random) for part in counts])
        numbers = dict(zip(self._modes, rows.T, strict=False))
        day, state, owner = rows[:, len(self._modes) :].T.astype(np.int64)
        jobs = self._jobs[_donors(self._kinds.owner, owner, random)].with_columns(
            self._jobs["state"].gather(_donors(self._kinds.state, state, random))
        )
        jobs = failing_early(within_limits(self._on_real_scales(jobs, numbers)))
        real_times = self._calendar.offsets(self._jobs) % DAY
        offsets = day * DAY + _of_same_rank(numbers[_TIME_OF_DAY], real_times.astype(float)).astype(np.int64)
        bursts = self._in_bursts(jobs, offsets, random)
        jobs = jobs[bursts.rows]
        return jobs.with_columns(
            submit_time=submit_times(bursts, core_hours(jobs), self._calendar, days, random)
        )

    def _on_real_scales(self, jobs: pl.DataFrame, numbers: dict[str, Floats]) -> pl.DataFrame:
        """Each value becomes the real one of its rank among jobs of about its size, so no tail is lost."""
        real = self._jobs
        if "cpus" in numbers:
            cpus = _of_same_rank(numbers["cpus"], floats(real["cpus"]))
            by_size = real.select("cpus", "nodes", "gpus").sort("cpus", nulls_last=True, maintain_order=True)
            jobs = jobs.with_columns(by_size[np.searchsorted(floats(by_size["cpus"]), cpus)])
        octaves, real_octaves = (np.log2(floats(each["cpus"].fill_null(1))).round() for each in (jobs, real))
        for name in numbers.keys() - {"cpus", _TIME_OF_DAY}:
            values = np.empty(jobs.height)
            for octave in np.unique(octaves):
                is_in, like = octaves == octave, floats(real[name])[real_octaves == octave]
                values[is_in] = _of_same_rank(numbers[name][is_in], like, between=name in _USAGE)
            jobs = jobs.with_columns(as_column(real[name], values))
        return jobs

    def _in_bursts(self, jobs: pl.DataFrame, offsets: Integers, random: np.random.Generator) -> Bursts:
        """A GAN's rows know nothing of each other. A user's, close in the week, take a real burst's gaps."""
        users = group_numbers(jobs, "user")
        rows = np.lexsort((offsets, users))
        real = self._bursts
        order = np.argsort(random.random(real.burst[-1] + 1)[real.burst], kind="stable")
        lent = np.resize(order, len(rows))  # For each row, the real job whose place in a burst it takes.
        burst = np.cumsum(are_firsts(real.burst[lent]) | are_firsts(users[rows]) | (lent == order[0])) - 1
        firsts = run_starts(burst)
        middles = firsts + np.bincount(burst)[burst] // 2
        from_middle_seconds = real.offsets[lent] - real.offsets[lent[middles]]
        return Bursts(rows, offsets[rows][middles] + from_middle_seconds, block=burst, burst=burst)


def _of_same_rank(values: Floats, real: Floats, between: bool = False) -> Floats:
    """With `between`, a value may fall between two real ones."""
    real, is_known = np.sort(real[~np.isnan(real)]), ~np.isnan(values)
    if not len(real):
        return np.full(len(values), np.nan)
    ranks = (values.argsort().argsort() + 0.5) / max(1, is_known.sum()) * len(real) - 0.5
    scaled = np.interp(ranks if between else ranks.round(), np.arange(len(real)), real)
    return np.where(is_known, scaled, np.nan)


def _seed(random: np.random.Generator) -> int:
    return int(random.integers(2**31))


def _commonest(groups: Integers) -> Integers:
    """Numbers from 0 by size, the small groups sharing the last."""
    _, positions, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return np.minimum(np.argsort(-sizes, kind="stable").argsort()[positions], _MAX_KINDS)


def _donors(real_kinds: Integers, kinds: Integers, random: np.random.Generator) -> Integers:
    """For each kind, a real row of it."""
    sizes = np.bincount(real_kinds)
    rows_by_kind, firsts = np.argsort(real_kinds, kind="stable"), np.cumsum(sizes) - sizes
    return rows_by_kind[firsts[kinds] + random.integers(sizes[kinds])]


@dataclass(frozen=True, slots=True)
class Modes:
    """A variational Gaussian mixture. If some values are unknown, one more mode stands for those."""

    weights: Floats
    means: Floats
    deviations: Floats
    has_unknown: bool

    @classmethod
    def of(cls, values: Floats, random: np.random.Generator) -> Self:
        known = random.choice(values[~np.isnan(values)], _FITTED_VALUES)
        mixture = require("sklearn.mixture", "deep").BayesianGaussianMixture(
            n_components=min(_MAX_MODES, len(np.unique(known))),
            weight_concentration_prior=1e-3,
            covariance_type="diag",
            covariance_prior=[0.01 * known.var() + 1e-6],
            max_iter=50,
            random_state=0,
        )
        with warnings.catch_warnings(action="ignore"):  # That it has not converged: rough modes will do.
            mixture.fit(known[:, None])
        kept = mixture.weights_ > _MIN_WEIGHT
        return cls(
            mixture.weights_[kept],
            mixture.means_[kept, 0],
            np.sqrt(mixture.covariances_[kept, 0]),
            bool(np.isnan(values).any()),
        )

    @property
    def count(self) -> int:
        return len(self.means) + self.has_unknown

    def encode(self, values: Floats, random: np.random.Generator) -> tuple[Integers, Floats]:
        apart = (np.nan_to_num(values)[:, None] - self.means) / self.deviations
        likelihoods = np.log(self.weights / self.deviations) - apart**2 / 2
        modes = (likelihoods + random.gumbel(size=apart.shape)).argmax(axis=1)
        positions = (apart[np.arange(len(values)), modes] / _DEVIATIONS).clip(-0.99, 0.99)
        return np.where(np.isnan(values), len(self.means), modes), np.where(np.isnan(values), 0, positions)

    def decode(self, modes: Integers, positions: Floats) -> Floats:
        means, deviations = np.append(self.means, np.nan)[modes], np.append(self.deviations, 0)[modes]
        values: Floats = means + positions * _DEVIATIONS * deviations
        return values


class Gan:
    """Rows are numbers between -1 and 1, and choices, each among `sizes[column]` options.

    To the networks, a row is its numbers and then each choice one-hot.
    """

    def __init__(self, numbers: int, sizes: Sequence[int], seed: int) -> None:
        self._torch = torch = seeded_torch(seed)
        self._numbers, self._sizes = numbers, list(sizes)
        self._width = numbers + sum(sizes)
        self._first_options = torch.tensor(np.cumsum([numbers, *sizes[:-1]]))
        nn = torch.nn
        self._generator = nn.Sequential(
            nn.Linear(_NOISE, _HIDDEN),
            nn.BatchNorm1d(_HIDDEN),
            nn.ReLU(),
            nn.Linear(_HIDDEN, _HIDDEN),
            nn.BatchNorm1d(_HIDDEN),
            nn.ReLU(),
            nn.Linear(_HIDDEN, self._width),
        )
        self._critic = nn.Sequential(
            nn.Linear(self._width * _PACK, 2 * _HIDDEN),
            nn.LeakyReLU(0.2),
            nn.Linear(2 * _HIDDEN, _HIDDEN),
            nn.LeakyReLU(0.2),
            nn.Linear(_HIDDEN, 1),
        )

    def train(self, positions: Floats, choices: Integers, steps: int, advance: Callable[[int], None]) -> None:
        torch = self._torch
        softplus = torch.nn.functional.softplus
        real_positions, real_choices = torch.tensor(positions, dtype=torch.float32), torch.tensor(choices)
        counts = [
            np.bincount(column, minlength=size) for column, size in zip(choices.T, self._sizes, strict=True)
        ]
        real_shares = torch.tensor(np.concatenate(counts) / len(choices))
        for_generator, for_critic = optimizers = [
            torch.optim.Adam(network.parameters(), lr=_LEARNING_RATE, betas=(0.5, 0.9), fused=True)
            for network in (self._generator, self._critic)
        ]
        schedules = [
            torch.optim.lr_scheduler.LinearLR(one, 1, _LAST_SHARE_OF_RATE, steps) for one in optimizers
        ]
        for step in range(1, steps + 1):
            batch = torch.randint(len(positions), (_BATCH,))
            real = self._packed(self._one_hot_rows(real_positions[batch], real_choices[batch]))
            soft = self._soft_rows(_BATCH)
            # The critic sees true one-hot choices, and the gradient passes through the soft ones.
            hard = self._one_hot_rows(soft[:, : self._numbers].detach(), self._choices(soft))
            fake = self._packed(hard + soft - soft.detach())

            for_critic.zero_grad()
            on_real, on_fake = self._critic(torch.cat([real, fake.detach()])).chunk(2)
            (softplus(-on_real).mean() + softplus(on_fake).mean()).backward()
            for_critic.step()

            for_generator.zero_grad()
            # Without this term, rare modes die out.
            divergence = -(real_shares * (soft[:, self._numbers :].mean(dim=0) + 1e-4).log()).sum()
            loss = softplus(-self._critic(fake)).mean() + divergence
            loss.backward(inputs=list(self._generator.parameters()))
            for_generator.step()
            for schedule in schedules:
                schedule.step()
            if step % _STEPS_A_REPORT == 0:
                advance(_STEPS_A_REPORT)
        self._generator.eval()

    def sample(self, count: int, seed: int) -> tuple[Floats, Integers]:
        self._torch.manual_seed(seed)
        with self._torch.no_grad():
            rows = self._soft_rows(count)
        return rows[:, : self._numbers].double().numpy(), self._choices(rows).numpy()

    def _soft_rows(self, count: int) -> Any:
        torch = self._torch
        output = self._generator(torch.randn(count, _NOISE))
        gumbel = -(-torch.rand(output.shape).clamp(min=1e-9).log()).log()
        choices = [options.softmax(dim=1) for options in self._options((output + gumbel) / _TEMPERATURE)]
        return torch.cat([output[:, : self._numbers].tanh(), *choices], dim=1)

    def _one_hot_rows(self, positions: Any, choices: Any) -> Any:
        rows = self._torch.zeros(len(positions), self._width).scatter_(1, choices + self._first_options, 1)
        rows[:, : self._numbers] = positions
        return rows

    def _packed(self, rows: Any) -> Any:
        return rows.view(-1, self._width * _PACK)

    def _options(self, rows: Any) -> Any:
        return rows[:, self._numbers :].split(self._sizes, dim=1)

    def _choices(self, rows: Any) -> Any:
        return self._torch.stack([options.argmax(dim=1) for options in self._options(rows)], dim=1)
