"""What the site's resources cost."""

from typing import Annotated, ClassVar

from pydantic import Field

from jobfit.section import Section

Price = Annotated[float, Field(ge=0, le=1e9)]


class PriceSettings(Section):
    """What resources cost here, so that reports can speak of money. A price of 0 is not set."""

    currency: str = Field(default="USD", pattern=r"^[^\s\p{C}]{1,8}$")
    """It is only written after each sum, such as EUR or SU."""
    node_hour: Price = 0
    """One node for one hour."""
    partition_node_hour: dict[str, Price] = Field(default_factory=dict)
    """The same for partitions whose nodes cost more or less, such as { bigmem = 2.5 }."""
    core_hour: Price = 0
    """One core for one hour."""
    gib_hour: Price = 0
    """One GiB of memory for one hour."""
    gpu_hour: Price = 0
    """One GPU for one hour."""
    kwh: Price = 0
    """One kilowatt-hour."""

    cluster_names: ClassVar = {"partition_node_hour": "partition"}

    def of_node_hour(self, partition: str) -> float | None:
        return self.partition_node_hour.get(partition, self.node_hour) or None
