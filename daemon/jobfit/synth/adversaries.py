"""The two networks of a tabular GAN, and their training."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jobfit.extras import require
from jobfit.synth.table import Floats, Integers

STEPS = 2000

_BATCH = 500
_NOISE = 32
_HIDDEN = 128
# The critic judges several rows at once, so that it sees a generator that has only a few kinds of row.
_PACK = 5
_TEMPERATURE = 0.2
_STEPS_A_REPORT = 20


class Adversaries:
    """Rows are numbers between -1 and 1, and choices, each among `sizes[column]` options."""

    def __init__(
        self,
        places: Floats,
        choices: Integers,
        sizes: Sequence[int],
        seed: int,
        steps: int,
        advance: Callable[[int], None],
    ) -> None:
        self._torch = torch = require("torch", "deep")
        torch.set_num_threads(1)  # The same seed then gives the same jobs on any number of cores.
        torch.manual_seed(seed)
        self._widths = [places.shape[1], *sizes]
        nn, width = torch.nn, sum(self._widths)
        self._generator = nn.Sequential(
            *(nn.Linear(_NOISE, _HIDDEN), nn.BatchNorm1d(_HIDDEN), nn.ReLU()),
            *(nn.Linear(_HIDDEN, _HIDDEN), nn.BatchNorm1d(_HIDDEN), nn.ReLU()),
            nn.Linear(_HIDDEN, width),
        )
        critic = nn.Sequential(
            *(nn.Linear(width * _PACK, 2 * _HIDDEN), nn.LeakyReLU(0.2)),
            *(nn.Linear(2 * _HIDDEN, _HIDDEN), nn.LeakyReLU(0.2)),
            nn.Linear(_HIDDEN, 1),
        )
        ones = np.cumsum(self._widths)[:-1] + choices
        shares = torch.tensor(np.bincount(ones.ravel(), minlength=width)[self._widths[0] :] / len(ones))
        self._train(
            critic, torch.tensor(places, dtype=torch.float32), torch.tensor(ones), shares, steps, advance
        )
        self._generator.eval()

    def _train(
        self, critic: Any, places: Any, ones: Any, shares: Any, steps: int, advance: Callable[[int], None]
    ) -> None:
        torch, numbers, width = self._torch, self._widths[0], sum(self._widths)
        softplus = torch.nn.functional.softplus
        for_generator, for_critic = optimizers = [
            torch.optim.Adam(network.parameters(), lr=1e-3, betas=(0.5, 0.9), fused=True)
            for network in (self._generator, critic)
        ]
        slowing = [torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.05, steps) for optimizer in optimizers]
        for step in range(1, steps + 1):
            batch = torch.randint(len(places), (_BATCH,))
            real = torch.zeros(_BATCH, width).scatter_(1, ones[batch], 1)
            real[:, :numbers] = places[batch]
            soft = self._rows(_BATCH)
            # The critic sees true one-hot choices, and the gradient passes through the soft ones.
            hard = torch.zeros(_BATCH, width).scatter_(
                1, self._choices(soft) + torch.tensor(np.cumsum(self._widths)[:-1]), 1
            )
            hard[:, :numbers] = soft[:, :numbers].detach()
            fake = (hard + soft - soft.detach()).view(-1, width * _PACK)

            for_critic.zero_grad()
            verdicts = critic(torch.cat([real.view(fake.shape), fake.detach()])).chunk(2)
            (softplus(-verdicts[0]).mean() + softplus(verdicts[1]).mean()).backward()
            for_critic.step()

            for_generator.zero_grad()
            # Without this term, rare modes die out.
            divergence = -(shares * (soft[:, numbers:].mean(dim=0) + 1e-4).log()).sum()
            (softplus(-critic(fake)).mean() + divergence).backward(inputs=list(self._generator.parameters()))
            for_generator.step()
            for schedule in slowing:
                schedule.step()
            if step % _STEPS_A_REPORT == 0:
                advance(_STEPS_A_REPORT)

    def _rows(self, count: int) -> Any:
        torch = self._torch
        output = self._generator(torch.randn(count, _NOISE))
        noisy = (output - (-torch.rand(output.shape).clamp(min=1e-9).log()).log()) / _TEMPERATURE
        options = noisy.split(self._widths, dim=1)[1:]
        return torch.cat(
            [output[:, : self._widths[0]].tanh(), *(part.softmax(dim=1) for part in options)], dim=1
        )

    def _choices(self, rows: Any) -> Any:
        return self._torch.stack([part.argmax(dim=1) for part in rows.split(self._widths, dim=1)[1:]], dim=1)

    def sample(self, count: int, seed: int) -> tuple[Floats, Integers]:
        self._torch.manual_seed(seed)
        with self._torch.no_grad():
            rows = self._rows(count)
        return rows[:, : self._widths[0]].double().numpy(), self._choices(rows).numpy()
