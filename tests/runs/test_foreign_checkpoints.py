"""Resuming from checkpoints that someone else, or an earlier pdmbrl, wrote."""

import shutil

import pytest
import torch

from pdmbrl import UserError
from pdmbrl.cli.main import main
from tests.releases import edit_checkpoint, edit_json
from tests.tiny_runs import train_tiny

EDITS = {
    "a ledger outside": ("run", lambda _, m: m["ledger"].update(fingerprints=["../../outside"])),
    "two ledgers": ("run", lambda _, m: m["ledger"].update(fingerprints=["aa", "bb"])),
    "digests": ("run", lambda _, m: m.update(digests=["dataset"])),
    "objects": ("run", lambda _, m: m.update(objects=7)),
    "a group": ("run", lambda _, m: m["config"].update(privacy=8)),
    "count": ("plan", lambda _, m: m.update(noised_count="many")),
    "parts": ("parts", lambda _, m: m["meta"].pop("parts")),
    "answered": ("parts", lambda _, m: m["meta"].update(answered=["dynamics"])),
    "log": ("dynamics", lambda _, m: m.update(log=[1])),
    "one weight for all": ("dynamics", lambda t, _: t.update(weights=torch.ones(1))),
}


@pytest.fixture
def unfinished(tiny_run, tmp_path):
    """Under a home that does not know it."""
    run = shutil.copytree(tiny_run, tmp_path / "run")
    shutil.rmtree(run / "release")
    return run


def forget_dynamics(tensors, meta):
    """As if the run had stopped just before that stage's part was kept."""
    for name in [name for name in tensors if name.startswith("dynamics.")]:
        del tensors[name]
    del meta["meta"]["parts"]["dynamics"], meta["meta"]["answered"]["dynamics"]


def resume(run, *arguments):
    return train_tiny(run, "policy.anchor=1", "stage=model", "resume=true", *arguments)


@pytest.mark.parametrize(("name", "change"), EDITS.values(), ids=EDITS)
def test_a_checkpoint_that_does_not_fit_gets_one_message(unfinished, name, change):
    edit_checkpoint(unfinished, "parts", forget_dynamics)
    edit_checkpoint(unfinished, name, change)
    with pytest.raises(UserError, match=r"checkpoint|`privacy` must be"):
        resume(unfinished)
    assert not (unfinished / "release").exists()


def test_an_early_run_whose_file_is_now_read_differently_is_told_so(unfinished):
    def as_early(_, meta):
        meta["digests"]["dataset"] = "as it was read then"
        for key in ("version", "ledger", "objects"):
            del meta[key]

    edit_checkpoint(unfinished, "run", as_early)
    edit_json(unfinished / "sensitive" / "run.json", lambda identity: identity.update(format_version=1))
    with pytest.raises(UserError, match="read this file in a way that has since been corrected"):
        resume(unfinished)


def test_columns_may_change_only_while_they_give_the_same_data(tmp_path):
    rows = [f"{n // 5},{n // 10},{n % 7},{n % 3 - 1},1" for n in range(60)]
    (tmp_path / "log.csv").write_text("\n".join(["episode,shift,obs_0,action_0,reward", *rows]))
    given = (f"dataset={tmp_path / 'log.csv'}", "action_low=-1", "action_high=1", "method=bc", "horizon=5")
    keys = [f"out={tmp_path / 'run'}", *given, "prior.rounds=2", "columns.obs=obs_0"]
    assert main(["train", *keys]) == 0
    assert main(["train", *keys, "resume=true", "columns.episode=episode"]) == 0
    assert main(["train", *keys, "resume=true", "columns.user=shift"]) == 2
