import gzip
import json
from itertools import pairwise

import pytest
from typer.testing import CliRunner

from jobfit.errors import JobfitError
from jobfit.features.modules import command as modules
from jobfit.features.modules.tree import version_key
from jobfit.history import import_command as import_history
from jobfit.units import DAY

START = 1_700_000_000  # 2023-11-14
HISTORY = f"""JobID|JobIDRaw|User|Submit|Start|End|ElapsedRaw|State|AllocCPUS|ReqMem|TotalCPU|MaxRSS
1|1|ann|{START}|{START}|{START + 3600}|3600|COMPLETED|4|8G|02:00:00|
1.batch|1.batch|||{START}|{START + 3600}|3600|COMPLETED|4||02:00:00|2G
2_0|3|bob|{START}|{START}|{START + 7200}|7200|COMPLETED|1|1G|02:00:00|
2_1|2|bob|{START}|{START}|{START + 7200}|7200|COMPLETED|1|1G|02:00:00|
9|9|cat|{START}|{START}|{START + 7200}|7200|COMPLETED|64|1G|02:00:00|
"""


def run(command, *arguments):
    return CliRunner().invoke(command.app, list(map(str, arguments)), catch_exceptions=False).stdout


def log_line(user, module, job="nil", days=0, host="login1.hpc", tree="/m"):
    fields = f"user={user} jobid={job} module={module} path={tree}/{module}.lua host={host}"
    return f"Nov 14 22:13:20 n ModuleUsageTracking: {fields} time={START + days * DAY + 1}\n"


@pytest.fixture
def ask(tmp_path):
    tree = tmp_path / "tree"
    for name in (
        "gcc/9.5.lua",
        "gcc/12.1.lua",
        "gcc/13.lua",
        "gcc/.modulerc.lua",
        "R/4.lua",
        "old/1",
        "README",
    ):
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_text("#%Module\n" if name == "old/1" else "")
    (tree / "gcc/default").symlink_to("12.1.lua")
    (tmp_path / "mount").symlink_to(tree)
    loads = [
        ("ann", "gcc/9.5", 1, 0, "gpu-1.hpc"),
        ("ann", "R/4", 1, 0, "gpu-1.hpc"),
        ("ann", "gcc/12.1", "nil", 30),
        ("bob", "gcc/9.5", 2, 0, "cpu-1.hpc"),
        ("bob", "gcc/9.5", 3, 0, "cpu-1.hpc"),
        ("bob", "R/4", 9),
    ]
    lines = [log_line(*load, tree=tmp_path / "mount") for load in loads]
    (tmp_path / "log").write_text("".join(lines))
    (tmp_path / "history").write_text(HISTORY)
    run(import_history, tmp_path / "history", "--store", tmp_path / "db")
    run(import_history, tmp_path / "log", "--store", tmp_path / "db")

    def ask(options, *columns):
        arguments = options.replace("TREE", str(tree)).split()
        rows = json.loads(run(modules, "--store", tmp_path / "db", "--json", *arguments))
        return [tuple(row[column] for column in columns) for row in rows]

    return ask


def test_a_module_s_name_is_not_headed_as_a_job_s(tmp_path):
    (tmp_path / "log").write_text(log_line("ann", "gcc/13"))
    assert run(modules, tmp_path / "log", "--by", "name").split()[0] == "ModuleName"


def test_users_and_jobs_by_module_and_the_other_way_round(ask):
    counts = [("gcc/9.5", 2, 2, 3), ("R/4", 2, 2, 2), ("gcc/12.1", 1, 0, 1)]
    assert ask("", "module", "users", "jobs", "loads") == counts
    assert ask("--by user -m gcc/12*", "user") == [("ann",)]
    assert ask("--by job,user -m gcc", "job_id", "user") == [("1", "ann"), ("2", "bob")]
    assert ask("-u bob -m %CC%", "module") == ask("-j 2_0", "module") == [("gcc/9.5",)]
    assert ask("-N gpu-*,login1 -E 2023-12-01 --by host", "host") == [("gpu-1.hpc",), ("login1.hpc",)]
    assert ask("-S 2023-12-01", "module") == [("gcc/12.1",)]


def test_modules_that_nobody_loaded(ask, monkeypatch):
    assert ask("--unused --tree TREE", "module", "last_time") == [("gcc/13", None), ("old/1", None)]
    assert ask("--unused --tree TREE -S 2023-12-01 -m gcc", "module") == [("gcc/13",), ("gcc/9.5",)]
    monkeypatch.delenv("MODULEPATH", raising=False)
    with pytest.raises(JobfitError, match="needs the module tree"):
        ask("--unused")


def test_who_still_uses_an_old_version(ask, monkeypatch):
    monkeypatch.delenv("MODULEPATH", raising=False)
    assert ask("--outdated", "module", "newest", "user") == [("gcc/9.5", "gcc/12.1", "bob")]
    assert ask("--outdated --tree TREE", "module", "user") == [("gcc/12.1", "ann"), ("gcc/9.5", "bob")]
    versions = ["system", "1.9", "1.10rc1", "1.10", "1.10-foss-2022a", "1.10-foss-2023a", "v1.10.1"]
    assert all(version_key(old) < version_key(new) for old, new in pairwise(versions))


def test_core_hours_efficiency_and_profile_count_only_the_loaders_own_jobs(ask):
    columns = ("module", "runs", "core_hours", "cpu_efficiency", "memory_efficiency", "profile")
    assert ask("--usage", *columns) == [
        ("gcc/9.5", 3, 8, 0.75, 0.25, "cpu_bound"),
        ("R/4", 1, 4, 0.5, 0.25, "cpu_bound"),
    ]


def test_a_log_counts_once_however_it_grows_or_is_packed(tmp_path):
    def imported(name, text):
        (tmp_path / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
        counts = json.loads(run(import_history, tmp_path / name, "--store", tmp_path / "db", "--json"))
        return counts["module_loads"]["new"], counts["module_loads"]["unchanged"]

    first, second, third = (log_line("ann", name) for name in "abc")
    assert imported("log", first + second) == (2, 0)
    assert imported("log", first + second + third) == (1, 2)
    assert imported("log.1.gz", first + second + third) == (0, 3)
    assert imported("other", first + log_line("bob", "d") * 3) == (4, 0)


def test_a_modules_name_stays_text(tmp_path):
    (tmp_path / "log").write_text(log_line("ann", "+cmd\x1b[2J/1"))
    assert "+cmd\\x1b[2J/1" in run(modules, tmp_path / "log")
    assert "\n'+cmd" in run(modules, tmp_path / "log", "--csv")


def test_a_sites_real_log(shared):
    rows = json.loads(run(modules, shared("data/formats/lmod-syslog.txt"), "--json"))
    assert {row["module"]: (row["users"], row["jobs"], row["loads"]) for row in rows} == {
        "gcc/8.2.0": (1, 1, 3),
        "openmpi/4.0.3": (1, 0, 2),
        "cuda/11.6.1": (1, 0, 1),
        "openmpi": (1, 0, 1),
    }
