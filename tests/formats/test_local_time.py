from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from jobfit.formats.local_time import instants, wall_seconds

ZONES = st.sampled_from(
    ["UTC", "Europe/Oslo", "America/New_York", "Asia/Kolkata", "Australia/Lord_Howe"]
).map(ZoneInfo)


@settings(max_examples=30)
@given(ZONES, st.integers(10**9, 2 * 10**9))
def test_readings_are_the_zones_own_and_lead_back(zone, first):
    times = first + 5003 * np.arange(3500)  # Through a change of the clocks.
    walls = wall_seconds(times, zone)
    offsets = [datetime.fromtimestamp(time, zone).utcoffset().total_seconds() for time in times.tolist()]
    assert (walls - times).tolist() == offsets
    assert (wall_seconds(instants(walls, zone), zone) == walls).all()
