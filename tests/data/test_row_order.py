"""Sorting by the step gives the true order, or the log is refused with the key that settles it."""

from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from pdmbrl import UserError, load_trajectories
from tests.data.containers import FLAT


def local(zone, start, minutes, count, spelling="%Y-%m-%d %H:%M"):
    times = (start.replace(tzinfo=UTC) + timedelta(minutes=minutes * n) for n in range(count))
    return [time.astimezone(ZoneInfo(zone)).strftime(spelling) for time in times]


def log_of(steps, episodes=2):
    """Episodes that take turns. The observation is each row's true place in its episode."""
    places = np.repeat(np.arange(len(steps)), episodes)
    numbers = np.tile(np.arange(episodes), len(steps))
    return {"episode": numbers, "step": np.array(steps)[places], "obs": places + 1.0, "action": 0.5 + places}


def assert_in_order(data):
    assert data.observations[:, 0].tolist() == [*range(1, data.lengths[0] + 1)] * data.episodes


AUTUMN = datetime(2024, 10, 26, 23)
DOUBTFUL = {
    "berlin": (local("Europe/Berlin", AUTUMN, 25, 10), None, "clocks go back"),
    "hourly": (local("Europe/Berlin", AUTUMN, 60, 5), None, "clocks go back"),
    "new_york": (local("America/New_York", datetime(2019, 11, 3, 5, 45), 30, 2), None, "clocks go back"),
    "sydney": (local("Australia/Sydney", datetime(2025, 4, 5, 14), 25, 9), None, "clocks go back"),
    "one_bare": (["2025-01-28T06:00+02:00", "2025-01-28T07:00", "2025-01-28T08:00+02:00"], None, "time zone"),
    "exchanged": (["28/01/2025", "2025-04-02", "13/02/2025"], None, "day and month"),
    "months": (["2024.9", "2024.10"], None, "months"),
    "equal_months": (["2024.1", "2024.10"], None, "months"),
    "months_as_floats": ([2024.8, 2024.9, 2024.1, 2024.11, 2025.1], None, "months"),
    "lost_zero": (["2024.8", "2024.9", "2024.1"], "%Y.%m", "spreadsheet"),
    "weeks": ([float(f"2024.{week}") for week in range(5, 25)], None, "weeks"),
    "versions": ([1.8, 1.9, 1.1, 2.0], None, "versions"),
    "midnight": (["22:00", "23:30", "00:15"], "%H:%M", "midnight"),
    "new_year": (["30/12", "02/01"], "%d/%m", "New Year"),
    "no_pm": (["2025-01-28 11:00", "2025-01-28 01:00"], "%Y-%m-%d %I:%M", "half of the day"),
    "twelve_hours": (local("UTC", datetime(2025, 1, 1, 9), 90, 6, "%F %I:%M"), None, "12-hour"),
    "hours": ([22, 23, 0, 1], None, "midnight"),
    "whole_year": ([*range(7, 13), *range(1, 7)], None, "New Year"),
    "hhmm": ([2130, 2245, 15, 130], None, "midnight"),
}


@pytest.mark.parametrize("form", ["csv", "parquet", "npz"])
@pytest.mark.parametrize("case", DOUBTFUL)
def test_a_doubtful_order_is_refused_until_a_key_settles_it(case, form, tmp_path):
    steps, date_format, cause = DOUBTFUL[case]
    source = FLAT[form](tmp_path / "log", log_of(steps))
    with pytest.raises(UserError, match=rf"'step', row \d.*{cause}.*columns\.order=rows"):
        load_trajectories(source, date_format=date_format)
    assert_in_order(load_trajectories(source, {"order": "rows"}, date_format=date_format))


SURE = {
    "counter": (list(range(40)), None),
    "short_counter": ([0, 1, 2], None),
    "tenths": ([n / 10 for n in range(40)], None),
    "quarters": ([n / 4 for n in range(3)], None),
    "events": (np.random.default_rng(0).exponential(5, 6).cumsum().round(2).tolist(), None),
    "offsets": (local("Europe/Berlin", AUTUMN, 25, 10, "%Y-%m-%dT%H:%M%z"), None),
    "gmt": (local("Europe/Berlin", AUTUMN, 25, 10, "%d %b %Y %H:%M GMT%z"), None),
    "summer": (local("Europe/Berlin", datetime(2024, 7, 1), 25, 80), None),
    "mornings": (local("UTC", datetime(2025, 1, 1, 6), 50, 7), None),
    "padded_months": ([f"2024.{month:02}" for month in range(1, 13)], None),
    "months": ([f"2024.{month}" for month in range(1, 13)], "%Y.%m"),
    "weeks": ([f"2024-W{week}" for week in range(5, 15)], "%G-W%V"),
    "am_pm": (local("UTC", datetime(2025, 1, 1, 9), 90, 6, "%F %I:%M %p"), "%Y-%m-%d %I:%M %p"),
}


@pytest.mark.parametrize("case", SURE)
def test_shuffled_and_reversed_rows_are_sorted_unasked(case, tmp_path):
    steps, date_format = SURE[case]
    log = log_of(steps, episodes=20)
    count = len(log["obs"])
    for rows in (np.random.default_rng(0).permutation(count), np.arange(count)[::-1]):
        path = FLAT["csv"](tmp_path / "log", {name: array[rows] for name, array in log.items()})
        assert_in_order(load_trajectories(path, date_format=date_format))


def test_the_key_sorts_by_the_step_as_it_is():
    log = log_of([0, 1, 22, 23], episodes=1)
    assert_in_order(load_trajectories({name: np.roll(log[name], 2) for name in log}, {"order": "step"}))


def test_stored_times_are_judged_as_spelt_ones_are():
    frame = pd.DataFrame(log_of(DOUBTFUL["berlin"][0]))
    with pytest.raises(UserError, match="clocks go back"):
        load_trajectories(frame.assign(step=pd.to_datetime(frame.step)))
    frame = pd.DataFrame(log_of([0, 1, 2], episodes=1))
    with pytest.raises(UserError, match="time zone"):
        load_trajectories(frame.assign(step=[*map(datetime.fromisoformat, DOUBTFUL["one_bare"][0])]))
    days = [date(2025, 1, 1), datetime(2025, 1, 1, 6), datetime(2025, 1, 1, 12)]
    assert_in_order(load_trajectories(frame.assign(step=days)[::-1]))


def test_a_day_in_the_place_of_the_month_is_refused():
    with pytest.raises(UserError, match="date_format"):
        load_trajectories(log_of(["2025-28-01", "2025-01-02"]))


def test_months_in_iso_form_need_no_key():
    frame = pd.DataFrame(log_of(["2024-09", "2024-10", "2024-12", "2025-01"]))
    assert_in_order(load_trajectories(frame.sample(frac=1, random_state=0)))


def test_shuffled_readings_of_a_steady_clock_need_no_zone():
    def shuffled(zone):
        times = local(zone, datetime(2024, 10, 26, 18), 15, 60)
        return pd.DataFrame(log_of(times[:5] + times[7:])).sample(frac=1, random_state=0)

    assert_in_order(load_trajectories(shuffled("UTC")))
    with pytest.raises(UserError, match="clocks go back"):
        load_trajectories(shuffled("Europe/Berlin"))
