"""Which earlier jobs are similar to this one."""

import math
import re
import zlib
from functools import lru_cache
from itertools import pairwise, repeat
from string import ascii_lowercase, digits
from typing import NamedTuple

from jobfit.core.records.request import Memory, MemoryKind, Request
from jobfit.core.records.run import Run
from jobfit.units import MIB, MINUTE

# Keys are kept for long, so a user cannot make them large.
_MAX_NAME_LENGTH = 160
_CONTEXT_CODES = 4096
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_RUN_NAME = re.compile(rf"(?:.*_)?{_UUID}")
_SNAKEMAKE_RULE = re.compile(r"\b(?:rule|group)_(\S+?)(?:_wildcards_|\s|$)")
# What follows the name of a Nextflow process or a Snakemake rule is its task's sample or number.
_WORKFLOW_STEP = re.compile(r"nf-[^(]*?(?=[_ ]?\(|$)|smk-[^\W\d]\w*(?=-|$)|snakejob\.\w+(?=\.)", re.DOTALL)
_NUMBERED_PROGRAM = re.compile(r"executable-\d+")  # SWF has only a number for a name.
_NEXTFLOW_HASH = re.compile(r"nf-[0-9a-f]{32}.*")  # A task's name on Kubernetes.
# Hashes of a known form: a UUID, hexadecimal alone or after a word, and what mktemp and tempfile give.
_HASH = re.compile(
    rf"{_UUID}|(?<![0-9a-z])[0-9a-f]{{6,}}(?![0-9a-z])|(?=[a-f]*[0-9]+[a-f])[0-9a-f]{{8,}}(?![0-9a-z])"
    r"|(?:(?<=tmp)[0-9a-z_]{8}|(?<=tmp\.)[0-9a-z]{10})(?![0-9a-z])",
    re.IGNORECASE,
)
# Others are told from words by their letters. For each of a to z, this has how many bits of surprise each of
# a to z is after it, in the names of Debian's packages.
_SURPRISE_BITS = (
    "85448758596443949343567767 35563678368367369446378868 38664783593468259454589879 "
    "35552557387566468556577869 45445668798453657234766578 37674479299467369444587759 "
    "47662655498464459345487878 27662789388667359564587959 54445559897443458544869696 "
    "36563666497657458626477778 45552766387556458544576968 37652779297468369745478868 "
    "25663778397457338756588979 46443537476666469743568869 65447658676443449344565689 "
    "37553764497467449354597949 66567767678347767553176888 36552769396656369644568959 "
    "57463774496556446742576859 37563674397668359345587858 55554659497443749333889697 "
    "36551768297656469765699979 26663665398545469446798689 55454566477536548543776658 "
    "45454657687444537534676797 36662777388466478766677744 "
)
# Evidence of a hash is in bits too. A random letter has 4.7, and the rest is a word's benefit of the doubt.
_NEUTRAL_BITS = 5.0
_BITS_OF_A_PAIR = {
    (first, second): int(bits) - _NEUTRAL_BITS
    for first, row in zip(ascii_lowercase, _SURPRISE_BITS.split(), strict=True)
    for second, bits in zip(ascii_lowercase, row, strict=True)
}
_BITS_OF_A_SIGN = {
    re.compile(r"[0-9][A-Za-z]"): 5,
    re.compile(r"[a-z][A-Z](?![a-z]{3})"): 4,
    re.compile(r"[A-Z][A-Z][a-z](?![a-z]{2})"): 2,
}
_TOKEN = re.compile(r"[0-9A-Za-z]{6,}")
_NEVER_A_HASH = re.compile(
    r"[A-Za-z]{,4}|[a-z]{,7}"  # Too short to judge: GRCh, xzgrep.
    r"|[a-z]{2,5}2[a-z]{2,5}"  # A converter: bam2fq.
    r"|[a-z]{,8}[0-9]+(?:[fpnum]s|[kmg]b|[cg]pus?)"  # A quantity: md100ns.
    r"|(?=.*[0-9])(?:[0-9]*+[a-z]{4,6}+(?![a-z]))+"  # Short words and numbers: mesh100steps.
)
# Base64 has separators in it, so it is taken to run from one word to the next.
_BETWEEN_WORDS = re.compile(
    r"(?:(?<=[_.-])|^(?=.{12})(?!(?:[A-Z]?[a-z]+|[A-Z]+)[0-9]*[_.-]))"
    r"(?:[_+/-]*+(?!(?:[A-Z]?[a-z]{3,}|[A-Z]{3,})[0-9]*(?![0-9A-Za-z]))[0-9A-Za-z]++)++(?:[_+/-]*=*$|=*)"
)
_MIN_BASE64_LENGTH = 10
_NUMBER = re.compile(r"[0-9]+")


class GroupKeys(NamedTuple):
    """Keys of ever wider groups of one user's jobs."""

    family: str  # Name, request and script. The same as `shape` where there is no script.
    shape: str  # Name and request: all that imported history can match.
    name: str
    user: str
    request: str  # The same request under any name.


def group_keys(request: Request) -> GroupKeys:
    user = request.user
    name = f"{user}/{name_family(request.name, request.comment)}"
    memory = request.memory
    memory_mib = limit_bytes(memory, request.cpus) // MIB if memory else 0
    minutes = (request.time_limit_seconds or 0) // MINUTE
    size = f"|{request.cpus}c,{request.gpus}g,{memory_mib}M,{minutes}m"
    shape = name + size
    family = f"{shape}|{request.script_digest}" if request.script_digest else shape
    return GroupKeys(family, shape, name, user, user + size)


def limit_bytes(memory: Memory, cpus: int) -> int:
    """The amount that is sized: one node's for a request per node, all CPUs' for one per CPU."""
    return memory.unit_bytes if memory.kind is MemoryKind.PER_NODE else memory.unit_bytes * cpus


def need_bytes(run: Run, kind: MemoryKind | None) -> int | None:
    """The least limit, as `limit_bytes` counts it, under which the run's heaviest node fits."""
    if run.peak_node_memory_bytes and "peak_node_memory_bytes" not in run.doubted:
        return run.peak_node_memory_bytes * ((run.nodes or 1) if kind is MemoryKind.PER_CPU else 1)
    return run.trusted_peak_memory_bytes or None


@lru_cache(maxsize=4096)
def context_codes(account: str | None, partition: str | None, modules: tuple[str, ...]) -> tuple[float, ...]:
    """Numbers by which trees can tell these apart."""
    texts = (account, partition, " ".join(modules))
    return tuple(
        zlib.crc32(text.encode(errors="replace")) % _CONTEXT_CODES if text else math.nan for text in texts
    )


def name_family(name: str, comment: str | None = None) -> str:
    """A job's name without what varies from one sibling to the next."""
    if comment and _RUN_NAME.fullmatch(name) and (rule := _SNAKEMAKE_RULE.search(comment)):
        return f"rule_{rule[1][:_MAX_NAME_LENGTH]}"
    return _without_serials(name[:_MAX_NAME_LENGTH])


@lru_cache(maxsize=4096)
def _without_serials(name: str) -> str:
    if _NEXTFLOW_HASH.fullmatch(name):
        return "nf-#"
    # Digits in a step's name tell steps apart: BOWTIE2, METABAT2.
    if step := _WORKFLOW_STEP.match(name):
        return step[0]
    if _NUMBERED_PROGRAM.fullmatch(name):
        return name
    name = _BETWEEN_WORDS.sub(lambda found: "#" if _is_base64(found[0]) else found[0], name)
    name = _HASH.sub("#", name)
    name = _TOKEN.sub(lambda found: "#" if _looks_random(found[0].rstrip(digits)) else found[0], name)
    return _NUMBER.sub("#", name)


def _is_base64(text: str) -> bool:
    return (
        len(text) >= _MIN_BASE64_LENGTH and text not in (text.lower(), text.upper()) and _looks_random(text)
    )


@lru_cache(maxsize=4096)
def _looks_random(text: str) -> bool:
    if _NEVER_A_HASH.fullmatch(text):
        return False
    of_letters = sum(map(_BITS_OF_A_PAIR.get, pairwise(text.lower()), repeat(0)))
    return of_letters + sum(bits * len(sign.findall(text)) for sign, bits in _BITS_OF_A_SIGN.items()) > 0
