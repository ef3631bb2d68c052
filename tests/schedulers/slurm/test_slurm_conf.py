"""Editing slurm.conf, with every other byte kept."""

import pytest

from jobfit.errors import JobfitError
from jobfit.schedulers.slurm.setup.slurm_conf import SlurmConf


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("A=1", "A=1\nJobSubmitPlugins=lua\n"),
        ("#JobSubmitPlugins=x\n", "#JobSubmitPlugins=x\nJobSubmitPlugins=lua\n"),
        ("jobsubmitplugins = throttle # é\r\nA=1\r\n", "jobsubmitplugins = throttle,lua # é\r\nA=1\r\n"),
        ('A=1 JobSubmitPlugins="a,b" B=2\n', "A=1 JobSubmitPlugins=a,b,lua B=2\n"),
        ("JobSubmitPlugins=a\nJobSubmitPlugins=b\n", "JobSubmitPlugins=a\nJobSubmitPlugins=b,lua\n"),
        ("JobSubmitPlugins=\nA=1\n", "JobSubmitPlugins=lua\nA=1\n"),
    ],
)
def test_only_the_value_changes_in_slurm_conf(tmp_path, before, after):
    path = tmp_path / "slurm.conf"
    path.write_bytes(before.encode())
    conf = SlurmConf(path, "main")
    conf.set("JobSubmitPlugins", ",".join([*conf.items("JobSubmitPlugins"), "lua"]))
    assert conf.texts == {path: after}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("A=1\nKey=/ours\nB=2\n", "A=1\nB=2\n"),
        ("Key=/ours\r\nKey=/theirs\r\n", "Key=/theirs\r\n"),
        ('A=1\n  key = "/ours"', "A=1\n"),
        ("A=1 Key=/ours # why\n", "A=1  # why\n"),
        ("#Key=/ours\n", "#Key=/ours\n"),
    ],
)
def test_a_key_is_taken_out_with_its_line_and_nothing_else(tmp_path, before, after):
    path = tmp_path / "slurm.conf"
    path.write_bytes(before.encode())
    conf = SlurmConf(path, "main")
    conf.replace("Key", "/ours", "")
    assert conf.texts == {path: after}


def test_a_key_is_changed_in_the_included_file_that_has_it(tmp_path):
    (tmp_path / "slurm.conf").write_text("Include %c.conf\nInclude m*.conf\n")
    (tmp_path / "main.conf").write_text("EpilogSlurmctld=/a\nEpilogSlurmctld=/b\n")
    conf = SlurmConf(tmp_path / "slurm.conf", "main")
    conf.replace("EpilogSlurmctld", "/a", "/c")
    assert conf.values("EpilogSlurmctld") == ["/c", "/b"]
    assert conf.texts[tmp_path / "slurm.conf"] == "Include %c.conf\nInclude m*.conf\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("include slurm.conf\n", "includes itself"),
        ("Include gone\n", "no .*gone"),
        ("A=b,\\\nc\n", "next line"),
    ],
)
def test_a_slurm_conf_that_cannot_be_edited_safely_is_refused(tmp_path, text, cause):
    (tmp_path / "slurm.conf").write_text(text)
    with pytest.raises(JobfitError, match=cause):
        SlurmConf(tmp_path / "slurm.conf", "main").values("A")
