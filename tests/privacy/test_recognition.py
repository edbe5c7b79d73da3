"""Which logs are taken for the same people's. Each case is made so, or from independent draws."""

import numpy as np
import pandas as pd
import pytest

import pdmbrl
from pdmbrl.data.preferences.pairs import FeaturePairs, ItemPairs
from pdmbrl.pipeline.sheets import preference_sheet, trajectory_sheet
from pdmbrl.privacy.roster_matching import overlap
from tests.made_people import WARD_COLUMNS, coin, one_row, renumbered, rounded, walks, wards

KEY = bytes(32)


def roster(table, key=KEY, **columns):
    usual = WARD_COLUMNS if "ward" in table else {}
    return trajectory_sheet(pdmbrl.load_trajectories(table, usual | columns)).roster(key)


def shared(one, other):
    forth, back = overlap(one, other), overlap(other, one)
    assert bool(forth) == bool(back)
    return bool(forth)


OLD = wards(0)
WITH_THE_OLD = {
    "one more stay": (pd.concat([OLD, wards(1, 1, first=300)]), {}),
    "three stays": (OLD[OLD.episode.isin([7, 90, 211])], {}),
    "one among many": (pd.concat([wards(1, 1000), OLD[OLD.episode == 5].assign(episode=2000)]), {}),
    "other columns": (OLD.drop(columns="reward"), {"obs": ["lactate"], "categorical": []}),
    "renamed columns": (OLD.rename(columns={"fever": "f"}), {"obs": ["frail", "f", "ward"]}),
    "declared kinds": (OLD, {"categorical": ["ward", "frail", "fever", "lactate", "dose"]}),
    "grown stays": (pd.concat([OLD, wards(1).assign(step=lambda rows: rows.step + 4)]), {}),
    "later steps": (wards(1).assign(step=lambda rows: rows.step + 4), {}),
    "last rows": (OLD[OLD.step > 1].assign(episode=lambda rows: 999 - rows.episode), {}),
}


@pytest.mark.parametrize("case", WITH_THE_OLD)
def test_the_same_people_are_recognised(case):
    table, columns = WITH_THE_OLD[case]
    assert shared(roster(OLD), roster(table, **columns))


STRANGERS = {
    "wards": wards,
    "a rounded number": lambda seed: one_row(seed, 10_000, obs=rounded),
    "a few with a rounded number": lambda seed: one_row(seed, 40 + 900 * (seed % 2), obs=rounded),
    "yes or no": lambda seed: one_row(seed, obs_a=coin, obs_b=coin),
    "rare events": lambda seed: one_row(seed, obs=coin, reward=lambda rng, n: rng.random(n) < 0.02),
    "arms in turn": lambda seed: one_row(
        seed, obs=lambda rng, n: 1 + np.arange(n) // 1500, action=lambda rng, n: np.arange(n) % 2
    ),
    "a clock": lambda seed: one_row(seed, obs_time=lambda rng, n: np.linspace(0, 1, n), obs_x=coin),
    "sorted": lambda seed: renumbered(one_row(seed, obs=rounded).sort_values("obs")),
    "a reward that follows": lambda seed: one_row(seed, 1000, obs_x=rounded, obs_y=rounded).eval(
        "reward = sin(obs_x + 3 * obs_y)"
    ),
    "smooth": walks,
    "without noise": lambda seed: walks(seed, noise=0),
    "a coarse grid": lambda seed: walks(seed, digits=0),
}


@pytest.mark.parametrize("case", STRANGERS)
def test_independent_logs_are_not_joined(case):
    rosters = [roster(STRANGERS[case](seed)) for seed in range(4)]
    assert not any(overlap(one, other) for place, one in enumerate(rosters) for other in rosters[:place])


@pytest.mark.parametrize("observation", [rounded, coin])
def test_coarse_one_row_people_are_recognised(observation):
    old, new = (
        one_row(seed, obs=observation, obs_2=coin).rename(columns={"obs": "obs_1"}) for seed in (0, 1)
    )
    shuffled = old.sample(frac=1, random_state=0)
    for table in (
        old.sample(60, random_state=0),
        renumbered(old[500:1000].drop(columns="obs_2")),
        renumbered(pd.concat([new, old[:400]])),
        renumbered(pd.concat([shuffled, new[:1]])),
    ):
        assert shared(roster(old), roster(table))


def test_disjoint_parts_of_one_log_are_not_joined():
    table = one_row(0, 6000, obs=lambda rng, n: rng.gamma(2, 20, n).round(2)).sample(frac=1, random_state=0)
    first, second = (roster(renumbered(part)) for part in (table[:4000], table[4000:]))
    assert not shared(first, second)
    assert shared(first, roster(renumbered(table[3000:].sample(frac=1, random_state=1))))


def owned(seed, ids, column="patient", **changed):
    table = wards(seed, 2 * len(ids)).assign(**{column: np.repeat(ids, 8)})
    return roster(table, user=column, **changed)


def test_new_rows_are_recognised_by_their_owners():
    names, numbers = [f"P-{n}" for n in range(5000, 5100)], list(range(100))
    other_header = {"obs": ["lactate"], "categorical": []}
    first = {"obs": ["fever", "frail", "ward"]}
    assert shared(owned(0, names), owned(1, ["p-5007", *(f"Q{n}" for n in range(900, 999))], "user"))
    assert shared(owned(0, numbers), owned(1, [7.0, 300.0], "PatientID"))
    assert not shared(owned(0, numbers), owned(1, [n + 100 for n in numbers]))
    assert shared(owned(0, numbers), owned(1, numbers, "record_no"))
    assert not shared(owned(0, numbers, **first), owned(1, numbers, "driver", **other_header))
    assert shared(owned(0, names, **first), owned(1, names, **other_header))
    assert not shared(owned(0, numbers, **first), owned(1, numbers, **other_header))


def dated(seed, column, days_later=0, spread=3):
    """Numbered from 0, with rows at irregular times."""
    table, rng = wards(seed, length=6), np.random.default_rng([seed, 1])
    days = days_later + rng.uniform(0, spread, 300).repeat(6) + table.step + rng.random(1800)
    times = pd.Timestamp("2025-01-01") + pd.to_timedelta(days, "D").dt.round("s")
    return table.drop(columns="step").rename(columns={"episode": column}).assign(at=times)


@pytest.mark.parametrize("column", ["home_id", "patient_id"])
def test_a_later_month_is_of_the_same_people_and_other_rows_at_the_same_dates_are_not(column):
    old, later, beside = (
        roster(dated(seed, column, days), episode=column, time="at") for seed, days in enumerate([0, 40, 0])
    )
    assert shared(old, later)
    assert not shared(old, beside)


def test_two_sites_that_number_patients_and_stays_alike_are_not_joined():
    def site(seed, days_later=0, first_stay=0):
        table = dated(seed, "stay", days_later, spread=300)
        table = table.assign(patient_id=table.stay // 2, stay=table.stay + first_stay)
        return roster(table, episode="stay", time="at")

    assert not shared(site(0), site(1))
    assert shared(site(0), site(1, days_later=365))
    assert shared(site(0), site(1, first_stay=300))


def test_numbered_people_are_recognised_after_every_column_has_changed():
    table = OLD.assign(fever=(OLD.fever * 1.8 + 32).round(), lactate=OLD.lactate * 9, reward=0.0, dose=0.0)
    assert shared(roster(OLD), roster(table[:400], obs=["lactate", "fever"], categorical=[]))


def test_a_second_campaign_is_recognised_by_what_stays_the_same():
    def campaign(seed):
        ages = np.random.default_rng(seed % 2 + 9).integers(20, 80, 500)
        table = one_row(seed, 500, obs_spend=rounded).assign(obs_age=ages + seed // 2)
        return roster(table.rename(columns={"episode": "customer_id"}), episode="customer_id")

    assert shared(campaign(0), campaign(2))
    assert not shared(campaign(0), campaign(1))


def test_owners_are_recognised_in_every_form():
    table = wards(0, 20).assign(user=np.repeat([f"n{n}x" for n in range(10)], 8))
    known, rng = roster(table), np.random.default_rng(1)
    arrays = {"observations": rng.random((8, 2)), "actions": rng.random(8), "timeouts": np.arange(8) % 4 == 3}
    stacked = pdmbrl.load_trajectories(arrays | {"user": np.repeat(["zed", "n3x"], 4)})
    listed = pdmbrl.load_trajectories(
        [{"observations": rng.random((3, 2)), "actions": rng.random(3), "user": "n3x"}]
    )
    built = pdmbrl.Trajectories(
        **vars(pdmbrl.load_trajectories(arrays)) | {"owners": np.array(["n3x", "zed"])}
    )
    for data in (stacked, listed, built):
        assert shared(known, trajectory_sheet(pdmbrl.load_trajectories(data)).roster(KEY))


def test_records_that_are_grouped_differently_are_noticed():
    table = OLD.assign(driver=OLD.episode // 10, car=OLD.episode % 30)
    drivers = roster(table, user="driver")
    assert overlap(drivers, roster(table[:800], user="driver")).regrouped == ()
    assert overlap(drivers, roster(table[:800], user="car")).regrouped == ("user",)
    halved = OLD[:800].assign(episode=np.arange(800) // 2)
    assert overlap(roster(OLD), roster(halved)).regrouped == ("trajectory",)
    assert overlap(roster(OLD), roster(WITH_THE_OLD["grown stays"][0])).regrouped == ()


def test_preferences_are_recognised_by_their_users_or_else_their_content():
    rng = np.random.default_rng(0)
    a, b, c, d = rng.normal(size=(4, 400, 3))
    labels, users = rng.integers(2, size=(2, 400)).astype(float), np.arange(400) // 10
    first, second = np.array(list("uvwxyz"), object)[
        np.argsort(rng.random((2, 400, 6)))[..., :2].transpose(0, 2, 1)
    ]

    def share(*pairs):
        return shared(*(preference_sheet(each).roster(KEY) for each in pairs))

    anonymous, named = FeaturePairs(a, b, labels[0]), FeaturePairs(a, b, labels[0], users)
    assert share(anonymous, FeaturePairs(b[::40], a[::40], 1 - labels[0, ::40]))
    assert share(*(FeaturePairs(a[rows], b[rows], labels[0, rows]) for rows in (slice(20), slice(0, 20, 5))))
    assert share(anonymous, named)
    assert share(named, FeaturePairs(c, d, labels[1], users + 39))
    assert share(named, FeaturePairs(a[:300], b[:300], labels[0, :300], users[:300] + 1000))
    assert not share(anonymous, FeaturePairs(c, d, labels[0][::-1]))
    assert not share(named, FeaturePairs(a, b, labels[1], users + 40))
    assert not share(named, FeaturePairs(c[:, :2], d[:, :2], labels[1], users))
    assert share(ItemPairs(*first, labels[0]), ItemPairs(*first[:, :200], labels[0, :200]))
    assert not share(ItemPairs(*first, labels[0]), ItemPairs(*second, labels[1]))


def test_digests_follow_the_key_and_hold_no_value():
    table = OLD.assign(patient=[f"Name{n}x" for n in OLD.episode])
    one, other = (roster(table, key, user="patient") for key in (KEY, bytes(range(32))))
    assert not overlap(one, other)
    stored = one.encode()
    assert not any(text in stored for text in (b"Name1", b"ICU", b"icu", b"lactate"))
    assert sum(value.tobytes() in stored for value in table.reward.to_numpy(np.float32)) < 3
