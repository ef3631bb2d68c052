"""`jobfit-agent run` on a Slurm node."""

import asyncio
import contextlib
from functools import partial

from jobfit.agent import service
from jobfit.agent.errors import AgentError
from jobfit.agent.fallback import Pulse
from jobfit.agent.slurm.config import NodeConfig, load_config
from jobfit.agent.slurm.controller import Controller, own_node_name, slurm_release
from jobfit.agent.slurm.node import SlurmNode
from jobfit.agent.slurm.prolog import PrologServer
from jobfit.agent.slurm.rebooking import Rebooker
from jobfit.agent.slurm.reporter import Reporter
from jobfit.agent.slurm.sampled_jobs import SampledJobs


def run(node_name: str | None) -> None:
    config = load_config(node_name or own_node_name())
    slurm_release()
    service.run(
        config, partial(SlurmService, config), partial(_give_up, config), partial(SampledJobs, config)
    )


class SlurmService(service.Service):
    def __init__(self, config: NodeConfig, pulse: Pulse) -> None:
        self._node = SlurmNode(config)
        super().__init__(self._node, pulse)
        self._reporter = Reporter(self._node, self.guard)

    async def start(self) -> list[service.Loop]:
        await PrologServer(self._node).start()
        self._node.start(self.look_now)
        return [self._reporter.beat, self._reporter.open_and_close, Rebooker(self._node).run]

    def note_look(self) -> None:
        self._reporter.note_look()

    async def has_config_changed(self) -> bool:
        before = self._node.config
        try:
            config, self._reporter.config_error = load_config(before.node), None
        except AgentError as error:
            config, self._reporter.config_error = before, str(error)
        # The last agent's fallback may have taken the socket away just as we started.
        return config != before or not config.path("sock").exists()

    async def withdraw(self) -> None:
        await self._node.controller.withdraw()


def _give_up(config: NodeConfig) -> None:
    node = SlurmNode(config)
    node.release()
    with contextlib.suppress(AgentError):
        asyncio.run(_sign_off(node.controller))


async def _sign_off(controller: Controller) -> None:
    await controller.withdraw()
    await controller.open_node()
