"""The process that sends the mails. It only waits: a child looks each hour whether any are due."""

import time

from jobfit.daemon.children import BACKGROUND_NICENESS, run_in_child
from jobfit.daemon.feature_process import ProcessContext
from jobfit.errors import JobfitError
from jobfit.settings import Settings
from jobfit.units import HOUR, listed

_WHOLE_WEEK = ("all", "")  # Noted as a mail is, once none is left to send.


def run(context: ProcessContext) -> None:
    def work() -> None:
        run_in_child(BACKGROUND_NICENESS, send_due, context.settings, time.time())

    context.repeat("weekly_mail", work, lambda: HOUR)
    context.stopping.wait()


def send_due(settings: Settings, now: float) -> None:
    # Their libraries load in the child alone.
    from jobfit.features.mail.letters import last_week, week_span, write_letters
    from jobfit.features.mail.sending import note_sent, send_letters, sent_letters
    from jobfit.store.bulk import ended_span
    from jobfit.store.database import Store

    monday, cluster = last_week(settings, now), settings.daemon.cluster
    with Store.open(settings.daemon.store, create=True) as store:
        # A job that ended after the week shows that accounting has been read that far.
        is_read = (ended_span(store) or (0, 0))[1] >= week_span(settings, monday)[1]
        if not is_read or _WHOLE_WEEK in sent_letters(store, cluster, monday):
            return
        faults: list[str] = []
        letters = write_letters(store, settings, monday, faults.append)
        faults += send_letters(store, settings, monday, letters)[1]
        if faults:
            raise JobfitError(f"some mails did not go, and will be tried again: {listed(faults, 3)}")
        note_sent(store, cluster, monday, *_WHOLE_WEEK)
