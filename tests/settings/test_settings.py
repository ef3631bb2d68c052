import re
from pathlib import Path

import pytest

from jobfit.errors import JobfitError
from jobfit.settings import Settings, load_settings
from jobfit.settings.reference import sample_file


def load(tmp_path, content, overrides=None):
    path = tmp_path / "jobfit.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_settings(path, overrides)


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ('[policy]\nmode = "force"', "policy.mode"),
        ("[policy]\nmod = 1", "policy.mod: no such key"),
        ("[polcy]", "polcy: no such key"),
        ("policy = 3", "policy"),
        ("[sizing]\nrisk_budget = 5", "sizing.risk_budget"),
        ("[sizing]\nrisk_budget = nan", "sizing.risk_budget"),
        ('[daemon]\nmetrics = "9817"', "daemon.metrics"),
        ('[policy.user_modes]\nalice = "x"', "policy.user_modes.alice"),
        ('[patterns]\npilot_names = ["a", "("]', "patterns.pilot_names.1"),
        ("[policy]\nmode = enforce", "line 2"),
        (b"# caf\xe9", "not UTF-8"),
    ],
)
def test_a_fault_is_named_with_its_file(tmp_path, content, named):
    with pytest.raises(JobfitError, match=rf"jobfit\.toml: .*{re.escape(named)}"):
        load(tmp_path, content)


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    assert load(tmp_path, '\ufeff[policy]\r\nmode = "advise"\r\n').policy.mode == "advise"


def test_flags_outrank_the_file(tmp_path):
    settings = load(tmp_path, '[policy]\nmode = "advise"', {"policy.mode": "enforce", "daemon.store": None})
    assert (settings.policy.mode, settings.daemon.store) == ("enforce", Settings().daemon.store)


def test_the_sample_file_holds_every_key_at_its_default(tmp_path):
    uncommented = re.sub(r"^#(?=\w)", "", sample_file(), flags=re.MULTILINE)
    settings = load(tmp_path, uncommented)
    assert settings.model_dump(exclude_unset=True) == Settings().model_dump()


def test_the_manual_shows_the_current_sample_file():
    page = Path(__file__).parents[2] / "docs/jobfit.toml"
    assert page.read_text() == sample_file(), "run: jobfit config > docs/jobfit.toml"
