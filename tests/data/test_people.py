"""A name that suggests a person makes them one unit, or stops the reading."""

import h5py
import numpy as np
import pandas as pd
import pytest

from pdmbrl import RewardConfig, UserError, load_preferences, load_trajectories
from tests.data.containers import FLAT
from tests.data.made import make_episodes, write_minari

OWNERS = [0, 0, 1, 1, 2, 2]
PEOPLE = np.repeat(OWNERS, 3)


def logs(**columns):
    rng = np.random.default_rng(0)
    steps = {"episode": np.repeat(range(6), 3), "obs_x": rng.random(18), "action": rng.random(18)}
    return pd.DataFrame(steps | columns)


def stay():
    return {"observations": np.arange(3.0), "actions": np.full(3, 0.5)}


@pytest.mark.parametrize(
    "name",
    [
        *("patient_id", "PatientID", "PATIENTID", "Patient No.", "patient #", "id_patient", "person"),
        *("USUBJID", "MemberNumber", "customer_unique_id", "anon_student_id", "mrn", "uid", "cust_id"),
        *("patients_id", "Kundennummer", "people_id"),
    ],
)
def test_an_identifier_is_the_owner(name):
    assert load_trajectories(logs(**{name: PEOPLE})).owners.tolist() == OWNERS
    assert load_trajectories(logs(**{name: PEOPLE}), {"user": "none"}).owners is None


@pytest.mark.parametrize(
    "name", ["subject", "Account", "E-Mail", "doctor_id", "patinet_id", "obs_patient_id", "visitors_num"]
)
def test_a_doubtful_name_stops_until_it_is_settled(name):
    table = logs(**{name: PEOPLE})
    with pytest.raises(UserError, match=rf"'{name}'.*columns\.user"):
        load_trajectories(table)
    assert load_trajectories(table, {"user": name}).owners.tolist() == OWNERS


def test_false_friends_name_nobody():
    names = ("patient_age", "customer_value", "is_member", "obs_member", "patient_no_show", "n_users", "paid")
    assert (
        load_trajectories(logs(**dict.fromkeys(names, PEOPLE), email=1), {"reward": "email"}).owners is None
    )


@pytest.mark.parametrize("name", ["passengers", "Visitors", "unique_visitors", "people", "patients"])
def test_a_plural_is_a_count(name):
    assert load_trajectories(logs(**{name: PEOPLE})).owners is None
    assert load_trajectories(logs(**{name: PEOPLE}), {"obs": f"obs_x,{name[:2]}*"}).observation_dim == 2


def test_a_plural_among_plural_fields_may_be_the_owners():
    arrays = stay() | {"episodes": [0, 1, 2], "patients": [7, 7, 8]}
    with pytest.raises(UserError, match=r"'patients'.*columns\.user"):
        load_trajectories(arrays)


def test_a_pattern_does_not_explain_a_doubtful_name():
    with pytest.raises(UserError, match="'member' is read as obs"):
        load_trajectories(logs(member=PEOPLE), {"obs": "obs_x,m*"})


def test_of_several_identifiers_the_user_chooses():
    with pytest.raises(UserError, match=r"'user', 'patient_id' could each.*columns\.user"):
        load_trajectories(logs(user=0, patient_id=PEOPLE))
    assert load_trajectories(logs(doctor_id=0, patient_id=PEOPLE)).owners.tolist() == OWNERS


def test_a_person_who_is_the_episode_owns_all_that_bear_their_name():
    episodes = [stay() | {"person": owner} for owner in OWNERS]
    assert load_trajectories(episodes, {"episode": "person"}).owners.tolist() == OWNERS
    assert load_trajectories(logs(person=PEOPLE), {"episode": "person"}).lengths.tolist() == [6, 6, 6]


@pytest.mark.parametrize("container", FLAT)
def test_in_every_flat_format(container, tmp_path):
    arrays = {name: column.to_numpy() for name, column in logs(patient_id=PEOPLE).items()}
    assert load_trajectories(FLAT[container](tmp_path / "log", arrays)).owners.tolist() == OWNERS


def test_in_nested_fields(tmp_path):
    table = logs(infos=[{"who": {"patient_id": int(person)}, "fever": 1} for person in PEOPLE])
    table.to_parquet(tmp_path / "log")
    episodes = [stay() | {"meta": {"customer": f"c{owner}"}} for owner in OWNERS]
    for source in (table, tmp_path / "log", episodes):
        assert load_trajectories(source).owners.tolist() == OWNERS


@pytest.mark.parametrize(
    ("group", "marked"),
    [
        ("e{n}", "e{n}"),
        ("g{owner}/e{n}", "g{owner}"),
        ("patient_{owner}/e{n}", None),
        ("users/u{owner}/e{n}", None),
    ],
)
def test_in_the_groups_of_an_hdf5_file(group, marked, tmp_path):
    with h5py.File(tmp_path / "log", "w") as file:
        for n, owner in enumerate(OWNERS):
            file.create_group(group.format(n=n, owner=owner)).update(stay())
            if marked:
                file[marked.format(n=n, owner=owner)].attrs["SubjectID"] = owner
    assert load_trajectories(tmp_path / "log").owners.tolist() == OWNERS
    with h5py.File(tmp_path / "log", "a") as file:
        file.attrs["patient_id"] = 7
    with pytest.raises(UserError, match="one 'patient_id' for all"):
        load_trajectories(tmp_path / "log")


def test_in_the_metadata_of_a_minari_set(tmp_path):
    path = write_minari(tmp_path / "set", make_episodes([2] * 6))
    with h5py.File(path / "data" / "main_data.hdf5", "a") as file:
        for number, owner in enumerate(OWNERS):
            file[f"episode_{number}"].attrs["participant"] = owner
    with pytest.raises(UserError, match="'participant', 'user' could each"):
        load_trajectories(path)
    assert load_trajectories(path, {"user": "participant"}).owners.tolist() == OWNERS


def test_in_preferences(tmp_path):
    (path := tmp_path / "votes.csv").write_text("winner,loser,Customer ID\nelm,oak,ann\noak,fir,bo\n")
    assert load_preferences(RewardConfig(str(path))).users.tolist() == ["ann", "bo"]
    path.write_text(path.read_text().replace("Customer ID", "member"))
    with pytest.raises(UserError, match=r"columns\.user"):
        load_preferences(RewardConfig(str(path)))


@pytest.mark.parametrize("between", ["", "2, 80.5, 0.5, ok\n"])
def test_a_stray_quote_among_padded_numbers_swallows_nobody(between, tmp_path):
    path = tmp_path / "log.csv"
    path.write_text(f'episode,obs,action,note\n1, 80.1, 0.5,"dizzy\n{between}3, 80.9, 0.5, 5\'10"\n')
    with pytest.raises(UserError, match=r"stray quote.*columns\.quotes=multiline"):
        load_trajectories(path)
    assert load_trajectories(path, {"quotes": "multiline"}).episodes == 1


def test_a_cell_too_plain_to_hide_a_record_may_span_lines(tmp_path):
    (path := tmp_path / "log.csv").write_text('episode,obs,action,note\n1,1,0.5,"a\nb, c"\n2,2,0.5,\n')
    assert load_trajectories(path).episodes == 2
