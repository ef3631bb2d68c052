"""Advice on what to ask for, for a script or a workflow."""

from jobfit.registry import Capability, Command, Group

CAPABILITY = Capability(
    commands=(
        Command(
            "advise",
            Group.JOBS,
            "command",
            "Write fitted resources as a Nextflow config or a Snakemake profile.",
        ),
    ),
)
