"""What a user says to jobfit on a job: `--comment=jobfit=off`, a line `#JOBFIT off`, or JOBFIT=off.

Each reader gives one word in lower case, or "". Any word that opts out wins over all others.
"""

import re
from collections.abc import Iterable, Iterator

OPT_OUT_WORDS = ("never", "off", "no", "false", "0")
# These hold for the user's later jobs too. Each maps to whether those are left alone.
LASTING_WORDS = {"never": True, "on": False}
KNOWN_WORDS = (*OPT_OUT_WORDS, "on")  # The strongest first.

_FLAGS = re.IGNORECASE | re.ASCII
_ASSIGNMENT = re.compile(r"""\bjobfit[ \t]?=[ \t]?["']?(\w+)""", _FLAGS)
_DIRECTIVE = re.compile(
    r"""#[ \t\xa0]{0,20}(jobfit)([ \t\xa0=:]{1,20}(?:-{1,2} ?)?)["']?(\w+)["'`]?([^#]*)""", _FLAGS
)
_PLAIN_WORD = re.compile(r"(?<!\S)[^\W\d_]+(?!\S)")
_MIN_WORDS_OF_PROSE = 2
# It ends there, or a remark follows that is set off from it.
_END_OF_DIRECTIVE = re.compile(r"[.;!]?\s*$|\s+(\(|-+\s)")
_REST_OF_A_WORD = re.compile(r"(-\w+)+\s*", _FLAGS)  # As in opt-out.
_REASON = re.compile(r"[,:;.]\s|\s+(because|since)\s")
# These set the job's comment or environment, though a flag may outrank them or the hook may not see them.
_SETTING = re.compile(r"#SBATCH\b|\s*(export\s+)?JOBFIT=")


def strongest_word(words: Iterable[str]) -> str:
    """A word that jobfit does not know counts only where none is known."""
    said = list(filter(None, words))
    return next((word for word in KNOWN_WORDS if word in said), said[0] if said else "")


def word_in_variable(value: str) -> str:
    return value.strip().strip("\"'").lower()


def word_in_comment(comment: str) -> str:
    if "jobfit" not in comment.lower():
        return ""
    words: list[str] = []
    for part in re.split("[,;]", comment):
        assigned = [word.lower() for word in _ASSIGNMENT.findall(part)]
        is_prose = len(_PLAIN_WORD.findall(_ASSIGNMENT.sub("", part))) >= _MIN_WORDS_OF_PROSE
        words += (word for word in assigned if not (is_prose and word in LASTING_WORDS))
        # In prose, or in any other form, only an opt-out counts, and only for this job.
        loose = [*_directives(f"#{part}"), *(assigned if is_prose else ())]
        words += ("off" for word in loose if word in OPT_OUT_WORDS)
    return strongest_word(words)


def word_in_script(script: str) -> str:
    if "jobfit" not in script.lower():
        return ""
    words: list[str] = []
    for line in (line for line in script.splitlines() if "jobfit" in line.lower()):
        words += _directives(line)
        if _SETTING.match(line):
            words += ("off" for word in _ASSIGNMENT.findall(line) if word.lower() in OPT_OUT_WORDS)
    return strongest_word(words)


def _directives(line: str) -> Iterator[str]:
    """`#jobfit never` is one, and `#jobfit never cuts this one` is prose."""
    for found in _DIRECTIVE.finditer(line):
        name, separator, word, rest = found.groups()
        word, ends = word.lower(), _END_OF_DIRECTIVE.match(rest)
        if "=" in separator or ends:
            is_quoted = line.endswith(('"', "'", "`"), 0, found.start())
            if word not in LASTING_WORDS or (ends and not is_quoted):
                yield word
            elif word in OPT_OUT_WORDS:
                yield "off"  # It may be only spoken of, which must not bind the user's later jobs.
        elif _REST_OF_A_WORD.fullmatch(rest):
            yield word + rest.rstrip().lower()
        elif word == "off" and rest[0] != "-":
            yield word  # With its reason after it.
        elif word in OPT_OUT_WORDS and name == "JOBFIT" and _REASON.match(rest):
            yield "off"
