"""A new job's ad as a request. Faults raise BadAd."""

import re

from jobfit.core.policy.opt_out import OPT_OUT_WORDS, word_in_variable
from jobfit.core.records.request import Request, Trait
from jobfit.core.scripts import MAX_MODULES, arguments_digest, is_workflow_task, script_digest, text_traits
from jobfit.schedulers.htcondor.formats import jobs
from jobfit.schedulers.htcondor.formats.classad import Ad, BadAd
from jobfit.settings.policy import PatternSettings
from jobfit.units import KIB

# Those that a user may change while the job waits.
TRAIT_ATTRIBUTES = ("Jobfit", "JobUniverse", "InteractiveJob", "DeferralTime")
# Any of them may need a slot of the job's whole request. What they refer to comes along in a query.
SLOT_ATTRIBUTES = (
    *("_condor_RequestMemory", "Requirements", "WantDocker"),
    *("PeriodicRemove", "PeriodicHold", "PeriodicVacate", "OnExitHold", "OnExitRemove"),
)
# They differ within a cluster, and are read from the first of its similar jobs alone.
ARGUMENT_ATTRIBUTES = ("Args", "Arguments")
REQUEST_ATTRIBUTES = (
    *jobs.ID_ATTRIBUTES,
    *jobs.NAME_ATTRIBUTES,
    *jobs.LIMIT_ATTRIBUTES,
    *TRAIT_ATTRIBUTES,
    *SLOT_ATTRIBUTES,
    *ARGUMENT_ATTRIBUTES,
    *("AcctGroup", "RequestCpus", "RequestGPUs", "RequestMemory", "RequestDisk", "MinHosts", "Rank"),
)

VANILLA = 5  # The JobUniverse of ordinary jobs.
_MAX_COMMAND_LENGTH = 16 * KIB
_MAX_MODULE_LENGTH = 200
# The clause of Requirements that the schedd's configuration has rewritten, and quoted text.
_NOT_THE_SLOT = re.compile(r'target\.memory >= \(_condor_requestmemory|"(?:\\.|[^"\\])*"')
_SLOT_SIZE = re.compile(
    r"(?<![\w.])(target\.|my\.)?(memory|totalslotmemory|memoryprovisioned|machineattrmemory\d+)\b"
)
_EXPANDS_SLOT_SIZE = re.compile(r"\$\$\([^)]*(?<!request)memory", re.IGNORECASE)
_LOADED_MODULES = re.compile(r"(?:^|\s)'?LOADEDMODULES=([^\s']*)")
_VARIABLE = r"(?:^|[ ;'])JOBFIT='?"
_OPT_OUT = f"{_VARIABLE}({'|'.join(OPT_OUT_WORDS)})($|[ ;'])"
# A constraint. Env is the older form of the attribute.
OPTS_OUT_IN_ENVIRONMENT = f'regexp("{_OPT_OUT}", Environment ?: Env ?: "", "i")'


def user_word(ad: Ad) -> str:
    """What its user said with `+Jobfit = "off"`. Without the quotes, or as false, it is meant too."""
    word = ad.value("Jobfit")
    if word == 0:  # Or false.
        return "off"
    word = ad.source("Jobfit") if word is None else word
    return word.strip().lower() if isinstance(word, str) else ""


def word_in_environment(environment: str) -> str:
    found = re.search(rf"{_VARIABLE}([^ ;']*)", environment)
    return word_in_variable(found[1]) if found else ""


def is_gated(ad: Ad) -> bool:
    """The schedd has made it wait for a booking, and follow one."""
    return "jobfitpromise" in ad.source("_condor_RequestMemory")


def needs_whole_slot(ad: Ad) -> bool:
    """Of a job in enforce mode. A slot of its booking would not match it, or would become its limit."""
    if not is_gated(ad) or ad.flag("WantDocker") or "_condor_requestmemory" not in ad.source("Requirements"):
        return True
    sources = (ad.source(name) for name in ad.values if name != "rank")
    return any(_SLOT_SIZE.search(_NOT_THE_SLOT.sub("", source)) for source in sources if "memory" in source)


def expands_slot_size(text: str) -> bool:
    """It holds $$(Memory), which HTCondor replaces with the slot's."""
    return bool(_EXPANDS_SLOT_SIZE.search(text))


def changeable_traits(ad: Ad) -> set[Trait]:
    found = {
        Trait.OPTED_OUT: user_word(ad) in OPT_OUT_WORDS,
        Trait.INTERACTIVE: ad.flag("InteractiveJob"),
        Trait.DEADLINE: ad.values.get("deferraltime") is not None,
    }
    return {trait for trait, is_present in found.items() if is_present}


def request_of(ad: Ad, schedd: str, tasks: int, patterns: PatternSettings) -> Request:
    """The executable may be on another host, so its path and arguments stand for the script."""
    memory = jobs.node_memory(jobs.required(ad, "RequestMemory"))
    if memory is None:
        raise BadAd("RequestMemory is not above 0")
    name, program = jobs.job_name(ad), ad.text("Cmd") or ""
    arguments = (ad.text("Arguments") or ad.text("Args") or "")[:_MAX_COMMAND_LENGTH]
    command = f"{program[:_MAX_COMMAND_LENGTH]} {arguments}"
    traits = changeable_traits(ad) | text_traits(name, None, command, patterns)
    if program.endswith("/.command.run") or is_workflow_task(command):  # The first is Nextflow's.
        traits.add(Trait.WORKFLOW)
    if expands_slot_size(arguments) or Trait.PILOT in traits:  # A pilot sizes itself by its machine's ad.
        traits.add(Trait.READS_LIMIT)
    if ad.values.get("rank"):
        traits.add(Trait.OWN_PLACEMENT)
    nodes = jobs.amount(ad, "MinHosts") or 1
    disk_kib = jobs.amount(ad, "RequestDisk")
    return Request(
        user=jobs.owner_of(ad),
        account=ad.text("AcctGroup"),
        partition=schedd,
        name=name,
        nodes=nodes,
        tasks=nodes,
        cpus=(jobs.amount(ad, "RequestCpus") or 1) * nodes,
        gpus=(jobs.amount(ad, "RequestGPUs") or 0) * nodes,
        memory=memory,
        disk_bytes=disk_kib and disk_kib * KIB,
        time_limit_seconds=jobs.time_limit_seconds(ad),
        array_tasks=tasks if tasks > 1 else None,
        script_digest=script_digest(f"{program.rpartition('/')[2]} {arguments}"),
        arguments_digest=arguments_digest(arguments),
        traits=frozenset(traits),
    )


def modules_in(environment: str) -> tuple[str, ...]:
    """A job has its submitter's only with `getenv`."""
    loaded = _LOADED_MODULES.search(environment)
    names = loaded[1].split(":")[:MAX_MODULES] if loaded else []
    return tuple(sorted({name[:_MAX_MODULE_LENGTH] for name in names if name}))
