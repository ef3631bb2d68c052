"""Checks the steering rules against the cluster, when a configuration is loaded."""

import logging

from jobfit.core.policy.steering import unreal_targets
from jobfit.errors import JobfitError
from jobfit.extras import require
from jobfit.schedulers.interface import SchedulerError
from jobfit.schedulers.slurm.settings import SlurmSettings
from jobfit.schedulers.slurm.site import read_site
from jobfit.settings import Settings

log = logging.getLogger(__name__)


def check_steering(settings: Settings) -> Settings:
    """Gives the settings back, or raises. With the controller down they pass, so the daemon can start."""
    rules, scheduler = settings.profiles.steer, settings.daemon.scheduler
    if not rules or scheduler == "none":
        return settings
    misfit = "on HTCondor a rule needs a rank" if scheduler == "htcondor" else "a rank is for HTCondor"
    faults = [
        f"profiles.steer.{profile}: {misfit}"
        for profile, rule in rules.items()
        if bool(rule.rank) != (scheduler == "htcondor")
    ]
    if scheduler == "htcondor":
        faults += [
            f"profiles.steer.{profile}.rank: {rule.rank!r} is not a ClassAd expression"
            for profile, rule in rules.items()
            if rule.rank and not _is_expression(rule.rank)
        ]
    elif not faults:
        try:
            faults = unreal_targets(settings, read_site(settings.of(SlurmSettings)))
        except SchedulerError as error:
            log.warning(
                "the steering rules were not checked, and one that is wrong steers nothing: %s", error
            )
    if faults:
        raise JobfitError("; ".join(faults))
    return settings


def _is_expression(text: str) -> bool:
    classad = require("classad2", "htcondor")
    try:
        classad.ExprTree(text)
    except classad.ClassAdException:
        return False
    return True
