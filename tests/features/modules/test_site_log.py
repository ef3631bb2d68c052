import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobfit.features.modules.site_log import looks_like_module_log, read_module_log
from jobfit.features.modules.tables import Module, ModuleLoad
from jobfit.formats.reading import Reading

TAG = "Apr  1 03:20:34 n1 ModuleUsageTracking: "
FIELDS = [
    "user=ann",
    "jobid=7",
    "module=lang/R/4.3",
    "path=/my apps/lang/R/4.3.lua",
    "host=n1.hpc",
    "time=1.7e9",
]
LOAD = ModuleLoad("ann", "n1.hpc", 1.7e9, (Module("lang/R", "4.3", "/my apps/lang/R/4.3.lua", None),), "7")


def read(*lines):
    problems = []
    loads = [load for _, load in read_module_log(lines, Reading(source="log", on_problem=problems.append))]
    return loads, list(map(str, problems))


@given(st.permutations([*FIELDS, "site=extra"]))
def test_fields_come_in_any_order(fields):
    assert read(TAG + " ".join(fields)) == ([LOAD], [])


@pytest.mark.parametrize("job", ["", "jobid=nil", "jobid=", "job=none", "jobid=0"])
def test_a_load_outside_a_job(job):
    [load], _ = read(f"{TAG}user=ann {job} module=cuda time=5")
    assert load == ModuleLoad("ann", "n1", 5, (Module("cuda", "", "", None),))


def test_a_full_stamp_stands_in_for_the_time_and_a_bad_line_is_named():
    loads, problems = read(
        "2023-11-14T22:13:20+00:00 n1 ModuleUsageTracking[12]: user=ann module=a",
        "Apr  1 03:20:34 n1 sshd[1]: not ours",
        f"{TAG}user=ann module=a",
        f"{TAG}user=ann module=a time=nan",
        f"{TAG}user=nil module=a time=5",
        f"{TAG}user=ann jobid=x module=a time=5",
    )
    assert [load.time for load in loads] == [1.7e9]
    assert problems == [
        "log, line 3: it has no time",
        "log, line 4: the time 'nan' is not in seconds since 1970",
        "log, line 5: it names no user",
        "log, line 6: the job id 'x' is not a number",
    ]


def test_a_jobs_name_does_not_make_a_history_a_log():
    assert looks_like_module_log("\n" + TAG + " ".join(FIELDS))
    assert looks_like_module_log("Apr  1 03:20:34 n1 sshd[1]: first\n")
    assert not looks_like_module_log("JobID|JobName\n1|ModuleUsageTracking: module=a\n")
    assert not looks_like_module_log("JobID,JobName\n1,ModuleUsageTracking: user=a module=a\n")


@given(st.lists(st.sampled_from([*FIELDS, "time=", "module=/", "job=", " "]) | st.text(max_size=5)))
def test_any_line_is_a_load_or_a_problem(words):
    loads, problems = read(TAG + " ".join(words))
    assert len(loads) + len(problems) == 1
    assert all(load.user and load.modules[0].name and load.time > 0 for load in loads)
