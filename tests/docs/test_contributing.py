"""The pages that describe the presets and how to extend them are held to the code."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

from pdmbrl.loading.released_world import ReleasedWorld
from pdmbrl.runs.folder import RunFolder
from tests.tiny_runs import TINY

ROOT = Path(__file__).parents[2]


def test_the_tables_of_defaults_are_those_of_the_presets():
    page = (ROOT / "docs/configuration.md").read_text("utf-8")
    written = runpy.run_path(str(ROOT / "docs/make_defaults.py"))["written"]
    assert written(page) == page, "Run python docs/make_defaults.py"


def test_a_mechanism_is_one_new_file_and_one_line_of_a_preset(tmp_path):
    section = (ROOT / "CONTRIBUTING.md").read_text("utf-8").partition("## Adding a mechanism")[2]
    (_, stage), (_, change) = re.findall(r"^```(\w+)\n(.*?)^```$", section, re.M | re.S)[:2]
    shutil.copytree(ROOT / "pdmbrl", tmp_path / "pdmbrl")
    (tmp_path / stage.splitlines()[0].removeprefix("# ")).write_text(stage, "utf-8")
    preset = tmp_path / change.splitlines()[0].removeprefix("# ")
    source = preset.read_text("utf-8")
    for before, added in re.findall(r"^ (.*\n)\+(.*\n)", change, re.M):
        assert source.count(before) == 1
        source = source.replace(before, before + added)
    preset.write_text(source, "utf-8")

    keys = (*TINY, "dataset=demo-400", "stage=model", "privacy.noise_seed=0", "out=run")
    command, variables = [sys.executable, "-m", "pdmbrl", "train", *keys], {"PYTHONPATH": str(tmp_path)}
    subprocess.run(command, cwd=tmp_path, env=os.environ | variables, check=True)

    privacy, settings = (
        json.loads((tmp_path / f"run/release/{n}.json").read_text()) for n in ("privacy", "config")
    )
    assert "long_episodes" in [event["name"] for event in privacy["events"]]
    assert settings["plan"]["long_episodes.steps"]["value"] == 100
    # Every episode of the demo has 200 steps. A pdmbrl that lacks the stage opens the release too.
    found = ReleasedWorld.read(RunFolder.open(tmp_path / "run")).release.findings["long_episodes"]
    assert abs(found.values["share"] - 1) < 0.2
