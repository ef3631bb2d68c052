"""The weekly mail, through a real SMTP server on loopback."""

import signal
import subprocess
from dataclasses import replace
from email import message_from_bytes

import pytest

from jobfit.errors import JobfitError
from jobfit.features.mail.service import send_due
from jobfit.settings import load_settings
from jobfit.store.runs import add_runs
from testbed.daemon import JOBFIT
from tests.support.history_files import jobfit
from tests.support.mail_server import mail_server
from tests.support.wasteful_jobs import MONDAY, WEEK, week_of_jobs

on_sqlite = pytest.mark.parametrize("location", ["sqlite"], indirect=True)
EVERYONE = ["ada@example.org", "bo@example.org", "boss@example.com"]


@pytest.fixture
def server():
    with mail_server() as running:
        yield running


@pytest.fixture
def mail(store, location, server, tmp_path):
    add_runs(store, week_of_jobs(MONDAY, bo_name="train\r\nBcc: x@example.com\n.\n{{ 7 * 7 }} å"))

    def run(*options, smtp=server.address, more=""):
        run.config.write_text(
            f'daemon.store = "{location}"\ndaemon.scheduler = "none"\nhistory.time_zone = "UTC"\n[mail]\n'
            f'sender = "hpc@example.org"\ndomain = "example.org"\nadmins = ["boss@example.com"]\n'
            f'smtp = "{smtp}"\n{more}'
        )
        return jobfit("mail", "--config", run.config, "--week", "2025-03-12", *options)

    run.config = tmp_path / "jobfit.toml"
    return run


def test_a_dry_run_shows_every_mail_and_each_is_sent_once(mail, server):
    shown = mail()
    assert "3 mails would be sent" in shown and server.mails == {}
    assert "Sent 3 mails" in mail("--send") and "Sent 0 mails" in mail("--send")
    assert sorted(server.recipients) == EVERYONE
    for message in server.mails.values():
        assert message.get_content().replace("\r\n", "\n") in shown and "Bcc" not in message
    ada, bo = (server.mails[address].get_content() for address in EVERYONE[:2])
    assert "#SBATCH --mem=5G" in ada and "jobfit mail --stop" in ada and "train" not in ada
    assert r"train\r\nBcc: x@example.com\n.\n{{ 7 * 7 }} å" in bo
    assert mail("--dry-run").count("(sent already)") == 3


@on_sqlite
def test_a_user_stops_their_mail_and_a_small_waste_gets_none(mail):
    mail("--stop", "-u", "ada")
    assert "To: ada" not in mail() and "To: bo" in mail()
    mail("--resume", "-u", "ada")
    assert "To: ada" in mail() and "To: ada" not in mail(more="least_core_hours = 1000")


@on_sqlite
def test_a_refused_mail_is_tried_again_and_holds_up_no_other(mail, server):
    server.unknown, server.full = {EVERYONE[0]}, {EVERYONE[1]}
    with pytest.raises(JobfitError, match=r"bo@example\.org: 452 .*ada@example\.org: 550"):
        mail("--send")
    server.unknown, server.full = set(), set()
    assert "Sent 2 mails" in mail("--send") and sorted(server.recipients) == EVERYONE


@on_sqlite
def test_a_server_that_is_down_loses_no_mail(mail, server):
    with mail_server() as gone:
        pass
    with pytest.raises(JobfitError, match=r"mail\.smtp: the server at"):
        mail("--send", smtp=gone.address)
    assert "Sent 3 mails" in mail("--send")


@on_sqlite
def test_a_crash_just_as_the_server_takes_a_mail_sends_none_twice(mail, server):
    mail()
    with subprocess.Popen(
        [JOBFIT, "mail", "--config", mail.config, "--week", "2025-03-12", "--send"]
    ) as sender:
        server.on_mail = sender.kill
    assert (sender.returncode, len(server.recipients)) == (-signal.SIGKILL, 1)
    assert "Sent 2 mails" in mail("--send") and sorted(server.recipients) == EVERYONE


@on_sqlite
def test_through_a_sendmail_program(mail, tmp_path):
    program = tmp_path / "sendmail"
    with pytest.raises(JobfitError, match=r"mail\.sendmail"):
        mail("--send", smtp="", more=f'sendmail = "{program}"')
    program.write_text(
        f'#!/bin/sh\n[ "$1 $2 $3 $4" = "-i -f hpc@example.org --" ] && cat > "{tmp_path}/$5"\n'
    )
    program.chmod(0o755)
    assert "Sent 3 mails" in mail("--send", smtp="", more=f'sendmail = "{program}"')
    assert message_from_bytes((tmp_path / EVERYONE[0]).read_bytes())["To"] == EVERYONE[0]


@on_sqlite
def test_names_stay_text_in_the_headers_of_a_sites_own_template(mail, server, store, tmp_path):
    encoded = "=?utf-8?q?=0D=0ABcc:_x@example.com?="
    odd = week_of_jobs(MONDAY, names=("-oQ/tmp x@example.com,", "dee", "eve"), bo_name=encoded)
    add_runs(store, [replace(run, raw_job_id=f"9{run.job_id}", job_id=f"9{run.job_id}") for run in odd])
    mail("--templates", tmp_path / "own")
    own = f'templates = "{tmp_path}/own"'
    (tmp_path / "own/user.txt").write_text("Hi\n\n{% if %}")
    with pytest.raises(JobfitError, match=r"own/user\.txt, line 3"):
        mail("--send", more=own)
    assert server.recipients == []
    (tmp_path / "own/user.txt").write_text("\ufeffAbout {{ changes[0].name }}\r\n\r\nAsk less.\r\n")
    mail("--send", more=own)
    assert sorted(server.recipients) == [*EVERYONE, "dee@example.org"]
    assert not any("Bcc" in message for message in server.mails.values())
    assert "=0D=0ABcc" in server.mails["dee@example.org"]["Subject"]


@on_sqlite
def test_the_daemon_waits_until_accounting_has_passed_the_weeks_end(mail, server, store):
    mail()
    settings, now = load_settings(mail.config), MONDAY + WEEK + 50_000
    send_due(settings, now)
    assert server.recipients == []
    add_runs(store, week_of_jobs(MONDAY + WEEK)[:1])
    send_due(settings, now)
    send_due(settings, now)
    assert sorted(server.recipients) == EVERYONE
