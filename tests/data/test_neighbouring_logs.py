"""Add, remove or alter one unit of a log: the others are read byte for byte alike, or the log is refused."""

import zlib
from collections import Counter

import numpy as np
import pytest
import torch

from pdmbrl.common.errors import UserError
from pdmbrl.data.trajectories.load import load_trajectories
from tests.data.containers import FLAT, joined, stored_text, units_of
from tests.data.made import Episode, write_hdf5, write_minari

# The fields that each way of marking ends has, beside observations, actions, rewards and terminations.
MARKS = {
    "episode": ("episode",),
    "episode and step": ("episode", "step", "next_obs"),
    "start": ("episode_start",),
    "step": ("step", "next_obs"),
    "time-outs": ("truncated",),
    "time-outs and next": ("truncated", "next_obs"),
    "unset time-outs": ("truncated", "next_obs"),
    "done": ("done", "next_obs"),
    "rlds": ("is_first", "is_last"),
    "breaks": ("next_obs",),
    "time limit": (),
}
LIMIT = 200  # Pendulum's


def episode(rng, number, steps, terminates, marks):
    states = rng.normal(size=(steps + 1, 2)).cumsum(axis=0).round(2) + rng.integers(-90, 90, 2)
    first, last = np.arange(steps) == 0, np.arange(steps) == steps - 1
    return {
        "obs": states[:-1].copy(),
        "action": rng.uniform(0.1, 1, (steps, 1)).round(2),
        "reward": rng.uniform(1, 2, steps).round(2),
        "terminated": last & terminates,
        "next_obs": states[1:].copy(),
        "truncated": last & (not terminates and marks != "unset time-outs"),
        "episode": np.full(steps, number),
        "step": np.arange(steps),
        **{name: first.copy() for name in ("episode_start", "is_first")},
        **{name: last.copy() for name in ("done", "is_last")},
    }


def assign(rows, **values):
    def change(e):
        for name, value in values.items():
            e[name][rows] = value

    return change


def has_a_gap(e):
    e["obs"][2:] += 500
    e["next_obs"][2:] += 500


FLAGS = dict.fromkeys(("terminated", "done", "is_last"), True)
AWKWARD = {
    "ordinary": lambda e: None,
    "terminates": assign(-1, **FLAGS),
    "times out": assign(-1, truncated=True, done=True),
    "has a gap": has_a_gap,
    "flags stay set": assign(slice(2, None), **FLAGS),
    "flagged throughout": assign(slice(None), **FLAGS),
    "padded": assign(slice(-2, None), obs=0, next_obs=0, action=0, reward=0),
    "all zeros": assign(slice(None), obs=0, next_obs=0, action=0, reward=0),
    "idle first row": assign(0, action=0, reward=0),
    "no first action": assign(0, action=np.nan, reward=np.nan),
    "no last action": assign(-1, action=np.nan, reward=np.nan),
    "whole actions": assign(slice(None), action=1),
    "huge values": assign(1, obs=3e38, reward=-3e38),
}
# With owners, an episode need not even mark its own end, or count its steps from 0.
AWKWARD_FOR_OWNERS = AWKWARD | {
    "no flag": assign(-1, terminated=False, truncated=False, done=False, is_last=False),
    "counts from below": assign(0, step=-5),
    "restarts": assign(3, step=0, episode_start=True, is_first=True),
}
NAMES = ("3.5", "1e3", "zoë", "x" * 3000, "a\0b", "user", "1 ", "0")


def neighbours(rng, marks, owners, fields=()):
    """The units of a log, and for each awkward unit the log that also holds it."""
    fields = ("obs", "action", "reward", "terminated", *MARKS.get(marks, fields))

    def made(number, change=AWKWARD["ordinary"], name=None, is_extra=False):
        terminates = marks != "unset time-outs" and (number % 3 == 0 or (is_extra and marks == "time limit"))
        steps = LIMIT if marks == "time limit" and not terminates else int(rng.integers(5, 9))
        own = episode(rng, number, steps, terminates, marks)
        change(own)
        own["user"] = np.full(steps, name or str(1 + number % 4))
        return {field: own[field] for field in (*fields, *["user"] * owners)}

    log = [made(number) for number in (0, 4, 1, 5, 2, 3, 7)]
    extended = {}
    for kind, change in (AWKWARD_FOR_OWNERS if owners else AWKWARD).items():
        name = "new" if kind == "ordinary" else NAMES[rng.integers(len(NAMES))].replace("1 ", "99 ")
        place = rng.integers(len(log) + 1)  # Perhaps between two episodes of one owner.
        extended[kind] = [*log[:place], made(10, change, name, is_extra=True), *log[place:]]
    return log, extended


def check(read, log, extended):
    """Two logs that differ in one unit both neighbour the log without it, so that covers altering one."""
    before, accepted = Counter(units_of(read(log))), []
    for kind, pieces in extended.items():
        try:
            after = Counter(units_of(read(pieces)))
        except UserError:
            continue
        accepted.append(kind)
        assert not before - after, kind
    assert 2 * len(accepted) >= len(extended), accepted


def seeded(*words):
    return np.random.default_rng(zlib.crc32(repr(words).encode()))


def without_nul(pieces):
    """HDF5 cannot store one inside a name."""
    return [
        p | {"user": np.array([u.replace("\0", "") for u in p["user"]])} if "user" in p else p for p in pieces
    ]


@pytest.mark.parametrize("owners", [False, True])
@pytest.mark.parametrize(
    ("container", "marks"),
    # The containers share the rules, so the long logs that a time limit needs go through only two of them.
    [(c, m) for c in FLAT for m in MARKS if c != "arrow" and (m != "time limit" or c in ("npz", "mapping"))],
)
def test_logs_with_one_row_a_step(container, marks, owners, tmp_path):
    def read(pieces):
        arrays = joined(without_nul(pieces) if container in ("hdf5", "csv") else pieces)
        return load_trajectories(FLAT[container](tmp_path / "log", arrays), columns, env="Pendulum-v1")

    keys = {name: {"ends": "breaks"} for name in ("unset time-outs", "breaks")}
    keys |= {name: {"ends": "marks"} for name in ("time-outs and next", "done")}
    keys |= {"time limit": {"episode_length": LIMIT}}
    columns = None if owners else keys.get(marks)
    check(read, *neighbours(seeded(container, marks, owners), marks, owners))


def as_groups(path, pieces):
    arrays = {f"data/demo_{i}/{key}": array for i, piece in enumerate(pieces) for key, array in piece.items()}
    return write_hdf5(path, stored_text(arrays))


def as_d3rlpy(path, pieces):
    arrays = {"num_episodes": np.array(len(pieces))}
    for i, piece in enumerate(pieces):
        arrays |= {f"{key}s_{i}": piece[key] for key in ("action", "reward")}
        arrays |= {f"observations_{i}": piece["obs"], f"terminated_{i}": piece["terminated"][-1]}
        arrays |= {f"user_{i}": np.array(piece["user"][0])} if "user" in piece else {}
    return write_hdf5(path, stored_text(arrays))


def as_list(path, pieces):
    """Only the added episode has its final observation."""

    def own(piece):
        final = piece["next_obs"][-1:] if piece["episode"][0] == 10 else piece["obs"][:0]
        return {k: v for k, v in piece.items() if k != "next_obs"} | {"obs": np.vstack([piece["obs"], final])}

    return list(map(own, pieces))


def as_stack(path, pieces):
    def padded(key, array):
        return np.pad(array, [(0, 8 - len(array))] + [(0, 0)] * (array.ndim - 1))

    keys = pieces[0].keys() - {"user", "episode"}
    arrays = {key: np.stack([padded(key, piece[key]) for piece in pieces]) for key in keys}
    return arrays | ({"user": [piece["user"][0] for piece in pieces]} if "user" in pieces[0] else {})


def as_minari(path, pieces):
    def of(p):
        states, user = np.vstack([p["obs"], p["next_obs"][-1:]]), str(p["user"][0]) if "user" in p else 0
        return Episode(states, p["action"], p["reward"], bool(p["terminated"][-1]), user)

    return write_minari(path.with_name(str(len(list(path.parent.iterdir())))), list(map(of, pieces)))


@pytest.mark.parametrize("owners", [False, True])
@pytest.mark.parametrize("store", [as_groups, as_d3rlpy, as_list, as_stack, as_minari])
def test_logs_stored_by_episode(store, owners, tmp_path):
    def read(pieces):
        return load_trajectories(
            store(tmp_path / "log", without_nul(pieces)), {} if owners else {"user": "none"}
        )

    check(read, *neighbours(seeded(store.__name__, owners), None, owners, ("next_obs", "episode")))


def test_one_owner_with_a_gap_or_a_flag_does_not_move_the_time_limit_of_others():
    rng = seeded("gap")
    log = [
        episode(rng, 0, 2 * LIMIT, False, "unset time-outs") | {"user": np.full(2 * LIMIT, u)} for u in (1, 2)
    ]
    for kind in ("has a gap", "terminates", "times out"):
        AWKWARD[kind](extra := episode(rng, 0, 6, False, "unset time-outs") | {"user": np.full(6, 3)})
        arrays = joined([extra, *log])
        fields = ("obs", "action", "next_obs", "terminated", "truncated", "user")
        data = load_trajectories({name: arrays[name] for name in fields}, env="Pendulum-v1")
        assert data.lengths[-4:].tolist() == [LIMIT] * 4


def test_without_owners_the_key_says_which_rule_cuts_unmarked_episodes():
    rng = seeded("unmarked")
    arrays = joined([episode(rng, 0, 6, False, "unset time-outs") for _ in range(3)])
    arrays = {name: arrays[name] for name in ("obs", "action", "next_obs", "terminated", "truncated")}
    with pytest.raises(UserError, match=r"unmarked episodes.*columns\.ends=breaks"):
        load_trajectories(arrays)
    assert load_trajectories(arrays, {"ends": "breaks"}).lengths.tolist() == [6, 6, 6]
    assert load_trajectories(arrays, {"ends": "marks"}).lengths.tolist() == [18]


def test_a_short_unmarked_episode_may_not_shift_the_time_limit_of_later_ones():
    rng = seeded("shift")
    arrays = joined([episode(rng, 0, steps, False, None) for steps in (LIMIT, 70, LIMIT, LIMIT)])
    with pytest.raises(UserError, match=r"unmarked episodes.*columns\.episode_length=200"):
        load_trajectories({"obs": arrays["obs"], "action": arrays["action"]}, env="Pendulum-v1")


def test_another_owners_rows_do_not_end_an_episode():
    steps = {"obs": np.arange(9.0), "action": np.ones(9), "step": np.arange(9), "user": list("aaabbbaaa")}
    with pytest.raises(UserError, match=r"changes inside an episode.*columns\.ends=marks"):
        load_trajectories(steps)
    data = load_trajectories(steps, {"ends": "marks"})
    assert (data.lengths.tolist(), data.observations[:6, 0].tolist()) == ([6, 3], [0, 1, 2, 6, 7, 8])


def test_a_step_spelt_as_text_does_not_reorder_the_other_episodes():
    steps = {"obs": np.arange(13.0), "action": np.ones(13), "episode": [0] * 12 + [1]}
    data = load_trajectories(steps | {"step": [*range(12), "0"]})
    assert data.observations[:, 0].tolist() == list(range(13))


def test_a_byte_of_another_encoding_does_not_hide_the_column_of_owners(tmp_path):
    path, text = tmp_path / "log.csv", "user,episode,obs,action,note\nann,0,1,0.5,\n".encode("utf-8-sig")
    path.write_bytes(text)
    assert load_trajectories(path).owners.tolist() == [0]
    path.write_bytes(text + "bo,1,2,0.5,café\n".encode("cp1252"))
    with pytest.raises(UserError, match=r"header in UTF-8.*encoding="):
        load_trajectories(path)


@pytest.mark.parametrize("note", ['"so,so', '"so\n,\n,\n,'])
def test_a_stray_quote_does_not_swallow_the_next_owner(note, tmp_path):
    (tmp_path / "log.csv").write_text(f'user,obs,action,note\nann,1,0.5,{note}\nbo,2,0.5,5"\n')
    with pytest.raises(UserError, match="stray quote"):
        load_trajectories(tmp_path / "log.csv")


def test_the_first_records_keys_do_not_decide_the_others():
    def read(observations, infos):
        rows = len(observations)
        arrays = {"actions": np.ones((rows, 1)), "timeouts": np.arange(rows) % 2 == 1}
        return load_trajectories(arrays | {"observations": observations, "infos": infos})

    full, owners = (
        [{"hr": row, "lactate": -row} for row in range(8)],
        [{"user": row // 4} for row in range(8)],
    )
    assert read(full, owners).owners.tolist() == [0, 0, 1, 1]
    with pytest.raises(UserError, match="user"):
        read(full, [{}, {}, *owners[2:]])
    sparse = read([{"hr": 0}, {"hr": 1}, *full[2:]], owners).observations
    np.testing.assert_array_equal(sparse, [[row, -row if row > 1 else np.nan] for row in range(8)])


@pytest.mark.parametrize("filling", [{"mode": "edge"}, {"constant_values": -1}, {"constant_values": 999}])
def test_padding_on_which_a_flag_stays_set_adds_no_transition(filling):
    def read(lengths):
        rng, pieces = np.random.default_rng(0), []
        for length in lengths:
            piece = {"observations": rng.normal(size=(length, 2)), "actions": rng.normal(size=(length, 1))}
            piece["timeouts"] = np.arange(length) == length - 1
            widths = [(0, max(lengths) - length), (0, 0)]
            pieces.append({key: np.pad(part, widths[: part.ndim], **filling) for key, part in piece.items()})
        return load_trajectories({key: np.stack([piece[key] for piece in pieces]) for key in pieces[0]})

    np.testing.assert_array_equal(read([6] * 8 + [7]).has_next[:48], read([6] * 8).has_next)


@pytest.mark.parametrize(
    ("action", "flag", "keys"),
    [(np.nan, True, None), (np.nan, False, None), (-1, False, {"after_end": "drop"})],
)
def test_padding_in_a_list_of_episodes_adds_no_transition(action, flag, keys):
    def read(lengths):
        rng, episodes = np.random.default_rng(0), []
        for length in lengths:
            rest = max(lengths) - length
            observations = np.vstack([rng.normal(size=(length, 2)), np.full((rest, 2), -1)])
            actions = np.append(rng.normal(size=length), [action] * rest)
            flags = np.append(np.arange(length) == length - 1, [flag] * rest).astype(bool)
            episodes.append({"observations": observations, "actions": actions, "timeouts": flags})
        return load_trajectories(episodes, keys)

    lengths = [9, 9, 9, 9, 5, 6]
    np.testing.assert_array_equal(read([*lengths, 10]).has_next[: sum(lengths)], read(lengths).has_next)


def test_owners_in_a_float64_tensor_stay_apart():
    arrays = {"observations": np.arange(16.0)[:, None], "actions": np.ones((16, 1))}
    owners = 1e8 + torch.arange(8, dtype=torch.float64).repeat_interleave(2)
    data = load_trajectories(arrays | {"timeouts": np.arange(16) % 2 == 1, "user": owners})
    assert len(set(data.owners)) == 8
