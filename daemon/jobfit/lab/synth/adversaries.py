"""The two networks of a tabular GAN, and their training."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jobfit.arrays import Floats, Integers
from jobfit.extras import seeded_torch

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


class Adversaries:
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

    def train(self, places: Floats, choices: Integers, steps: int, advance: Callable[[int], None]) -> None:
        torch = self._torch
        softplus = torch.nn.functional.softplus
        real_places, real_choices = torch.tensor(places, dtype=torch.float32), torch.tensor(choices)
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
            batch = torch.randint(len(places), (_BATCH,))
            real = self._packed(self._one_hot_rows(real_places[batch], real_choices[batch]))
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

    def _one_hot_rows(self, places: Any, choices: Any) -> Any:
        rows = self._torch.zeros(len(places), self._width).scatter_(1, choices + self._first_options, 1)
        rows[:, : self._numbers] = places
        return rows

    def _packed(self, rows: Any) -> Any:
        return rows.view(-1, self._width * _PACK)

    def _options(self, rows: Any) -> Any:
        return rows[:, self._numbers :].split(self._sizes, dim=1)

    def _choices(self, rows: Any) -> Any:
        return self._torch.stack([options.argmax(dim=1) for options in self._options(rows)], dim=1)
