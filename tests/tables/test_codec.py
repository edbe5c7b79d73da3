"""A raw cell gets one code: in training, in `predict` and in every export."""

import json
import math
import random
import unicodedata

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

import pdmbrl
from pdmbrl import UserError
from pdmbrl.models.encoder import Encoder
from pdmbrl.models.scalers import ActionBox
from pdmbrl.pipeline.inputs import load_dataset
from pdmbrl.pipeline.public_inputs import read_public
from pdmbrl.stages.shared.coding import coded
from pdmbrl.tasks.formula import Formula
from pdmbrl.tasks.schema import Column, Schema

NAN = math.nan
QUICK = {"method": "bc", "prior": {"rounds": 3, "sampling_rate": 1}, "privacy": {"epsilon": math.inf}}
LISTS = {
    "ward": [
        "ICU",
        "General Ward",
        "Straße",
        "Élevé",
        "ΟΔΟΣ",
        "µg/m²",
        "việt",
        "ガス",
        "NA",
        "a.b",
        "(x|y)",
        "1",
    ],
    "dx": ["250.1", "250.10", "2E1", "20", "007", "7"],
    "sku": [2**53 + 1, 2**53 + 2, 38341003, 38341004],
    "dose": [0.1, 0.25, 3],
    "smoker": ["yes", "no"],
}
# Each other way to write a cell, with the code that it must get.
ODD_CELLS = {
    "ward": {"1.0": 11, "TRUE": 11, "+1": 11, "ｶﾞｽ": 7, "axb": -1, "x": -1, "none": -1, "n/a": NAN, "": NAN},
    "dx": {"250,1": 0, "20.0": 3, "250.100": -1, "07": -1, "NULL": NAN, " ": NAN},
    "sku": {f"{2**53 + 1}.0": 0, "38341003.00": 2, str(2**53): -1, "38341005": -1, "-": NAN, "NA": NAN},
    "dose": {"0.10": 0.1, "0,25": 0.25, "3.0": 3, "0.2": -1, "?": NAN},
    "smoker": {"True": 0, "1": 0, "0.0": 1, "Nein": 1, "maybe": -1, "": NAN},
    "level": {"0,5": 0.5, "\u22121e-1": -0.1, "0.25": 0.25, "-": NAN, "None": NAN, "": NAN},
    "frail": {"yes": 1, "no": 0, "Oui": 1, "false": 0, "1": 1, "n/a": NAN},
}


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def retyped(text, rng):
    text = rng.choice([str, str.upper, str.lower, str.title])(text).replace(" ", rng.choice([" ", " \u00a0"]))
    text = unicodedata.normalize(rng.choice(["NFC", "NFD", "NFKC"]), text)
    return rng.choice(["", " ", "\ufeff"]) + text + rng.choice(["", "  ", "\u200b", "\t"])


def raw_rows(seed, count=300):
    """Rows of text, each an episode, and their codes."""
    rng, cells, codes = random.Random(seed), {}, []
    for name, odd in ODD_CELLS.items():
        listed = {str(v): v if name == "dose" else place for place, v in enumerate(LISTS.get(name, ()))}
        drawn = rng.choices([*(listed | odd).items()], k=count)
        cells[name] = [retyped(text, rng) for text, _ in drawn]
        codes.append([code for _, code in drawn])
    table = pd.DataFrame(cells).assign(episode=range(count), action=np.linspace(-1, 1, count), done=1)
    return table, np.array(codes, np.float32).T


def train(table, out="run", **keys):
    return pdmbrl.train(pdmbrl.TrainConfig(out=str(out), **QUICK | keys), data=table).out


def export(run, name):
    return pdmbrl.export_policy(pdmbrl.ExportConfig(run, "onnx" if "onnx" in name else "torch", name)).out


def torch_exports(run):
    return torch.export.load(export(run, "a.pt2")).module(), torch.jit.load(export(run, "b.pt"))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    keys = {"columns": {"obs": list(ODD_CELLS)}, "categories": LISTS, "action_low": -1, "action_high": 1}
    return train(raw_rows(0)[0], tmp_path_factory.mktemp("codec") / "run", **keys)


def test_any_raw_row_gets_one_code_in_training_in_predict_and_in_every_export(run):
    policy, programs = pdmbrl.load_policy(run), torch_exports(run)
    session = onnxruntime.InferenceSession(export(run, "policy.onnx"))
    for seed in range(1, 6):
        table, codes = raw_rows(seed)
        table.to_csv("log.csv", index=False)
        data = pdmbrl.load_trajectories("log.csv", {"obs": list(ODD_CELLS), "categorical": list(LISTS)})
        np.testing.assert_array_equal(coded(data, policy.observations).observations, codes)
        actions, state = policy.predict(table)
        np.testing.assert_array_equal(state[:, :-1], codes)
        assert len(np.unique(actions.round(5))) > 250  # So a wrong code would show.
        for program in programs:
            np.testing.assert_allclose(program(torch.tensor(codes)), actions, atol=1e-5)
        inputs = {
            port.name: table[port.name].to_numpy(object) if "string" in port.type else numbers
            for port, numbers in zip(session.get_inputs(), codes.T.copy(), strict=True)
        }
        taken, unknown = session.run(None, inputs)
        np.testing.assert_allclose(taken, actions[:, 0], atol=1e-5)
        np.testing.assert_array_equal(unknown, (codes[:, :5] == -1).any(1))


@pytest.mark.parametrize("form", [dict, pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
def test_predict_finds_typed_columns_by_name(run, form):
    given = {"Frail": [True, False], "age": [1, 2], " LEVEL": [0.5, None], "smoker": [False, True]}
    given |= {
        "dose": np.float32([0.1, 3]),
        "s k u": [2**53 + 2, None],
        "DX": [20.0, 250.1],
        "Ward": ["icu", None],
    }
    if form is pd.DataFrame:
        given["s k u"] = pd.array(given["s k u"], "Int64")
    policy, table = pdmbrl.load_policy(run), form(given)
    expected = np.float32([[0, 3, 1, 0.1, 1, 0.5, 1], [NAN, 0, NAN, 3, 0, NAN, 0]])
    np.testing.assert_array_equal(policy.predict(table)[1][:, :-1], expected)
    given["unit"] = given.pop("Ward")
    del given["age"]
    with pytest.raises(UserError, match="has no ward"):
        policy.predict(form(given))


@pytest.mark.parametrize(
    ("cells", "message"),
    [({"level": "1,000"}, "thousands"), ({"dose": "3,000"}, "thousands"), ({"level": [2.5, "no"]}, "'no'")],
)
def test_predict_refuses_what_training_would(run, cells, message):
    with pytest.raises(UserError, match=message):
        pdmbrl.load_policy(run).predict(dict.fromkeys(ODD_CELLS) | cells)


def steps(episodes=60, **columns):
    rows = 4 * episodes
    plain = {
        "episode": np.arange(rows) // 4,
        "obs_x": np.random.default_rng(0).uniform(-1, 1, rows),
        "reward": 0,
    }
    return pd.DataFrame(plain | {name: (values * rows)[:rows] for name, values in columns.items()})


@pytest.mark.parametrize("values", [[0.1, 0.7], [0, 2], [30000001, 2**53 + 1]])
def test_action_values_come_back_exactly_from_predict_and_every_export(values):
    table, given = steps(), np.float32([[-0.9], [0.9]])
    table["action"] = np.where(table.obs_x < 0, *values)
    run = train(table, action_values={"action": values}, prior={"rounds": 20, "sampling_rate": 1})
    session = onnxruntime.InferenceSession(export(run, "policy.onnx"))
    port = session.get_inputs()[0]
    answers = [program(torch.tensor(given)) for program in torch_exports(run)]
    answers += [session.run(None, {port.name: given if port.shape[1:] else given[:, 0]})[0]]
    for actions in (*answers, pdmbrl.load_policy(run).predict(given)[0]):
        assert json.dumps(actions.ravel().tolist()) == json.dumps(values)


def test_an_export_with_a_history_takes_the_value_last_seen():
    run = train(steps(action=[0.5, -0.5, 0.2]), action_low=-1, action_high=1, history=3)
    policy, state, taken = pdmbrl.load_policy(run), None, []
    for value in (0.7, None, None):
        action, state = policy.predict({"obs_x": value}, state)
        taken.append(action.item())
    given = {"observations": np.float32([[NAN, NAN, taken[1], 0.7, taken[0]]])}
    (actions,) = onnxruntime.InferenceSession(export(run, "policy.onnx")).run(None, given)
    assert actions.item() == pytest.approx(taken[2], abs=1e-5)


@pytest.mark.parametrize(
    ("cells", "selected"),
    [
        (["250.1", "250.10"], ("250.1", "250.10")),
        (["0.50", "1.00"], (0.5, 1)),
        ([2**53 + 1, 2**53 + 2], (2**53 + 1, 2**53 + 2)),
        (["1,000", "1"], ("1", "1,000")),
    ],
)
def test_selected_values_stay_apart(cells, selected):
    run = train(
        steps(obs_c=cells, action=[0.5]), columns={"categorical": "obs_c"}, action_low=0, action_high=1
    )
    policy = pdmbrl.load_policy(run)
    assert policy.schema.observations[1].values == selected
    codes = policy.predict({"obs_x": 0, "obs_c": cells})[1][:, 1]
    assert sorted(codes) == list(policy.schema.observations[1].codes)


def test_a_list_that_no_row_holds_costs_nothing(tmp_path):
    with pytest.raises(UserError, match=r"No row .* categories\.obs_c: 'A', 'B'.* 'icu'"):
        train(
            steps(obs_c=["ICU"], action=[0.5]), categories={"obs_c": ["A", "B"]}, action_low=0, action_high=1
        )
    assert not (tmp_path / "run").exists()


def test_declared_bounds_beat_whole_numbers_and_may_be_equal():
    run = train(steps(action_0=[10, 90], action_1=[5]), action_low=[0, 5], action_high=[100, 5])
    free, fixed = pdmbrl.load_policy(run).predict([[0.3], [-0.3]])[0].T
    assert (free % 1).all()
    assert fixed.tolist() == [5, 5]


def test_a_formula_tells_identifiers_apart():
    sku = Column(name="sku").with_values([38341003, 38341004])
    schema = Schema(
        observations=(sku, Column(name="frail")), actions=(Column(name="price").with_values([1, 2**25]),)
    )
    seen, taken = torch.tensor([[0.0, 1], [1, 0]]), torch.tensor([[1.0], [0]])
    for text, rewards in {"sku == 38341004": [0, 1], "frail == 'yes'": [1, 0], "price": [2**25, 1]}.items():
        assert Formula(text, schema)(seen, taken, seen).tolist() == rewards


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("stray", ["7", "0,5"])
def test_a_comma_that_may_group_thousands_needs_its_key(delimiter, stray):
    table = steps(obs_x=["1,000", "2,500", "12"], action=[1])
    table.loc[239, "obs_x"] = stray
    table.to_csv("log.csv", sep=delimiter, index=False)
    with pytest.raises(UserError, match=r"'1,000'.*columns\.decimal"):
        pdmbrl.load_trajectories("log.csv")
    for mark, numbers in {"point": [1000, 2500, 12], "comma": [1, 2.5, 12]}.items():
        assert pdmbrl.load_trajectories("log.csv", {"decimal": mark}).observations[:3, 0].tolist() == numbers


def test_a_listed_number_with_such_a_comma_needs_the_key_too():
    table, keys = steps(obs_c=["1,000", "1"], action=[0]), {"action_low": 0, "action_high": 1}
    with pytest.raises(UserError, match=r"'1,000'.*columns\.decimal"):
        train(table, categories={"obs_c": [1, 1000]}, **keys)
    train(table, categories={"obs_c": [1000]}, columns={"decimal": "point"}, **keys)


@pytest.mark.parametrize(("word", "number"), [(1, 0), (0, 39_999), (39_999, 0)])
def test_a_lone_no_among_measurements_is_refused_however_far_from_them(word, number):
    table = steps(10_000, obs_x=["1", "0"], action=[0.5])
    table.loc[word, "obs_x"] = "No"
    assert pdmbrl.load_trajectories(table).observations[word, 0] == 0
    table.loc[number, "obs_x"] = "38.5"
    with pytest.raises(UserError, match=rf"'obs_x', row {word + 1} .* holds 'No'"):
        pdmbrl.load_trajectories(table)


def test_large_codes_in_arrays_stay_apart_or_are_refused():
    arrays = {
        name: cells.to_numpy()
        for name, cells in steps(sku=[38341003, 38341004], action=[1, 2**24 + 3]).items()
    }
    keys = {"action_values": {"action": [1, 2**24 + 3]}, "columns": {"obs": "sku"}}
    run = train(arrays, **keys | {"columns": {"obs": "sku", "categorical": "sku"}})
    assert pdmbrl.load_policy(run).schema.observations[0].values == (38341003, 38341004)
    np.savez("log.npz", **arrays)
    train(None, "numbers", dataset="log.npz", **keys)
    with pytest.raises(UserError, match="lose their last digits"):
        train(None, "codes", dataset="log.npz", categories={"sku": [38341003, 38341004]}, **keys)


def test_arithmetic_on_names_that_are_yet_to_be_selected_costs_nothing(tmp_path):
    keys = {
        "columns": {"categorical": "obs_c"},
        "reward_formula": "2 * obs_c",
        "action_low": 0,
        "action_high": 1,
    }
    with pytest.raises(UserError, match="arithmetic on names"):
        train(steps(obs_c=["1", "icu"], action=[0.5]), method="private", **keys)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("keys", [None, {"episode": "episode"}])
def test_public_logs_are_matched_by_name_and_coded_alike(keys):
    steps(obs_ward=["ICU", "Surgery"], obs_y=[5.5], action=[0.5]).to_csv("private.csv", index=False)
    public = pd.DataFrame(
        {"episode": 0, "OBS Y": [1.5, 2.5], "Obs_Ward": ["surgery ", "icu"], "obs_x": 7, "action": 0.5}
    )
    public.to_csv("public.csv", index=False)
    given = {"categories": {"obs_ward": ["ICU", "Surgery"]}, "action_low": 0, "action_high": 1}
    config = pdmbrl.TrainConfig(
        dataset="private.csv", public={"dataset": "public.csv", "columns": keys}, **given
    )
    dataset = load_dataset(config)
    encoder = Encoder(dataset.spaces.schema, ActionBox([0], [1]))
    assert coded(read_public(config, dataset).logs, encoder).observations.tolist() == [
        [7, 1, 1.5],
        [7, 0, 2.5],
    ]
    public.rename(columns={"OBS Y": "obs_z"}).to_csv("public.csv", index=False)
    with pytest.raises(UserError, match=r"'obs_z'.*public\.columns\.obs"):
        read_public(config, dataset)
