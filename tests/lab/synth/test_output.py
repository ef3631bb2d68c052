from dataclasses import replace

import pytest

from jobfit.lab.synth.output import Format, Pseudonyms, Writer
from jobfit.lab.synth.table import Calendar, job_table
from tests.support.history_files import read_path
from tests.support.made_up_site import OSLO, frame_of, site_runs


@pytest.mark.parametrize("form", Format)
def test_a_job_that_asked_for_no_cpu_is_written_with_one(tmp_path, form):
    first, *others = site_runs(7)
    jobs = job_table([frame_of([replace(first, cpus=0), *others])])
    writer = Writer(form, Pseudonyms(jobs, 0), Calendar.of(jobs, OSLO), OSLO)
    path = tmp_path / "jobs"
    path.write_bytes(writer.header(jobs.height, None) + b"".join(text for _, text in writer.text(jobs, 1)))
    written = {run.job_id: run for run in read_path(path).runs}
    assert len(written) == jobs.height and written["1"].cpus == 1
