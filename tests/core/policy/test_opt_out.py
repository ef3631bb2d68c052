import random

import pytest

from jobfit.core.policy.opt_out import OPT_OUT_WORDS, strongest_word, word_in_comment, word_in_script


@pytest.mark.parametrize(
    ("comment", "word"),
    [
        ("rule_align", ""),
        ("myjobfit=off", ""),
        ("run 7, JobFit=OFF", "off"),
        ("jobfit=offline", "offline"),
        ("jobfit=retry jobfit=never", "never"),
        ("jobfit=on jobfit=false", "false"),
        ("jobfit = 'no'", "off"),
        ("run 7; jobfit: off", "off"),
        ("jobfit never cuts this one", ""),
        ("jobfit test", ""),
        ("do not use jobfit=never", "off"),
        ("say jobfit=on to come back", ""),
        ("run7 jobfit=never", "never"),
        ("jobfit1:3fa9c0d2e1b44a07:n65536:8192:t90:cut", ""),
    ],
)
def test_the_word_in_a_comment(comment, word):
    assert word_in_comment(comment) == word


OPT_OUTS = [
    "#JOBFIT off",
    "# JOBFIT off",
    "#JOBFIT: off",
    "#jobfit=OFF",
    "#JOBFIT no",
    "#JOBFIT false",
    '\t#  Jobfit = "off"',
    "#JOBFIT off\r",
    "#JOBFIT off because it forks",
    "#jobfit off, it forks",
    "#jobfit off because it leaks",
    "#JOBFIT - off",
    "#JOBFIT --off",
    "#JOBFIT\N{NO-BREAK SPACE}off",
    "#JOBFIT no, it forks",
    "#JOBFIT false because it forks",
    "#JOBFIT never: it forks",
    "# jobfit=never would be too much",
    '# to opt out for good, write "#JOBFIT never"',
    "#jobfit no  # it forks",
    "#jobfit false (it forks)",
    "./sim  # jobfit off",
    "#SBATCH --comment=jobfit=off",
    "#SBATCH --export=ALL,JOBFIT=off",
    "export JOBFIT=off",
]
PROSE = [
    "#jobfit never cuts this one",
    "#JOBFIT never cuts this one",
    "# jobfit: never, in my experience, too small",
    "#jobfit said 4G",
    "# jobfit no longer complains",
    "# jobfit on this cluster is new",
    "# jobfit off-loads nothing",
    "# say jobfit=never to opt out",
    "# jobfit=on takes this back",
    "# to opt in again, write `#JOBFIT on`",
    "#JOBFIT 0.1.0 cut this one",
    "# jobfit",
    "jobfit explain 7",
]


@pytest.mark.parametrize("line", PROSE)
def test_prose_is_no_command(line):
    assert word_in_script(f"#!/bin/sh\n{line}\n./sim\n") == ""


@pytest.mark.parametrize("line", OPT_OUTS)
def test_an_opt_out_wins_whatever_else_is_said(line):
    lines = [line, *PROSE, "#JOBFIT on", "#JOBFIT banana"]
    for seed in range(20):
        random.Random(seed).shuffle(lines)
        assert word_in_script("\n".join(lines)) in set(OPT_OUT_WORDS) - {"never"}


def test_the_strongest_word():
    assert strongest_word(["on", "off", "never"]) == "never"
    assert strongest_word(["", "of", "on"]) == "on"
    assert word_in_script("#JOBFIT of\n") == "of"
    assert word_in_script("#JOBFIT Opt-Out\n") == "opt-out"


@pytest.mark.parametrize("line", ["#JOBFIT never", "# jobfit=never", "./sim  #JOBFIT never (it forks)"])
def test_a_plain_directive_lasts(line):
    assert word_in_script(line) == "never"
