"""The labelling page in a real browser, from `queries` to `reward`."""

import json
import os
import shutil
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

import pdmbrl
from pdmbrl import UserError
from pdmbrl.cli.main import main
from pdmbrl.data.owner_spellings import plain_spelling
from pdmbrl.data.preferences.query_file import read_queries
from pdmbrl.rewards.labelling import pages
from pdmbrl.rewards.labelling.drawing import Endings
from pdmbrl.rewards.labelling.scenes import scene_of
from pdmbrl.tasks.schema import Schema
from tests.labelling import labels, log_in, opened, press, save, shown

GOAL = "Stay <b>upright</b> </script>"
PHONE = {"width": 375, "height": 600}


@pytest.fixture
def made(world_run, tmp_path):
    return pdmbrl.make_queries(pdmbrl.QueriesConfig(str(world_run), 20, str(tmp_path / "queries"), goal=GOAL))


def test_choices_made_by_keyboard_reach_the_reward(context, made, tmp_path, capsys):
    page, chosen = opened(context, made, name := 'Zoë "<i>"'), {}
    for key, label in (("ArrowLeft", 0), ("e", 0.5), ("s", None), ("ArrowRight", 1)):
        chosen |= {} if label is None else {(name, shown(page)): label}
        press(page, key)
    assert page.locator("b, i").count() == 0
    assert GOAL in page.inner_text("#view")
    assert page.inner_text("#name") == name
    file = save(page, made.out)
    assert labels(made) == chosen
    assert main(["reward", f"preferences={made.out}", f"out={tmp_path / 'reward'}", "json=true"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["labels"], found["labellers"], found["files"]) == (3, 1, [str(file)])


def test_labels_of_other_queries_are_refused(context, made, world_run, tmp_path):
    other = pdmbrl.make_queries(pdmbrl.QueriesConfig(str(world_run), 20, str(tmp_path / "other"), seed=1))
    page = opened(context, made)
    page.click("#choose-a")
    save(page, other.out)
    with pytest.raises(UserError, match="other queries"):
        labels(other)


def test_only_a_deliberate_choice_labels_and_it_can_be_undone(context, made):
    page = context.new_page()
    page.set_viewport_size(PHONE)
    page.goto(made.page.as_uri())
    page.fill("#user", "Ann")
    for _ in range(8):
        page.keyboard.down("Enter")
        page.wait_for_timeout(100)
    page.keyboard.up("Enter")
    first = shown(page)
    page.dblclick("#choose-a", delay=250)
    for key in ("ArrowDown", "Space", "Enter"):
        press(page, key)
    page.wait_for_function("() => document.getElementById('view').scrollTop > 0")
    second = shown(page)
    page.focus("#choose-b")
    for _ in range(8):
        page.keyboard.down("Enter")
        page.wait_for_timeout(100)
    assert "Pair 3 of 20. 2 labelled" in page.inner_text("#status")
    assert page.evaluate("document.getElementById('view').scrollTop") == 0
    save(page, made.out)
    assert labels(made) == {("Ann", first): 0, ("Ann", second): 1}
    page.click("#undo")
    assert shown(page) == second
    save(page, made.out)
    assert labels(made) == {("Ann", first): 0}


def test_a_tab_that_was_opened_earlier_loses_nothing(context, made):
    earlier, later = opened(context, made), opened(context, made)
    later.keyboard.press("s")
    for _ in range(3):
        later.click("#choose-a")
    earlier.click("#choose-b")
    save(earlier, made.out)
    assert sorted(labels(made).values()) == [0, 0, 0, 1]


def test_the_later_choice_wins_whatever_the_files_times(context, made, tmp_path):
    page = opened(context, made)
    pair = shown(page)
    page.click("#choose-a")
    older = save(page, tmp_path)
    page.click("#back")
    page.click("#choose-b")
    for time, file in enumerate((save(page, tmp_path), older)):
        os.utime(shutil.copy(file, made.out), (time, time))
    untimed = {"queries": read_queries(made.out).name, "pair": pair, "label": 0.5, "user": "Ann"}
    (made.out / "labels-Ann.jsonl").write_text(
        f"{json.dumps(untimed)}\n{json.dumps(untimed | {'user': 'NA'})}"
    )
    assert labels(made) == {("Ann", pair): 1, ("NA", pair): 0.5}
    with pytest.raises(UserError, match="saves repeat"):
        pdmbrl.load_preferences(pdmbrl.RewardConfig(str(made.out), columns={"user": "none"}))


def test_unsaved_labels_are_counted_and_the_end_leads_on(context, made):
    page, dialogs = opened(context, made), []
    page.on("dialog", lambda dialog: dialogs.append(dialog.type))
    page.click("#choose-a")
    page.reload()
    log_in(page, "Ann")
    assert dialogs == ["beforeunload"]
    assert "1 labelled, 1 not yet saved" in page.inner_text("#status")
    skipped = shown(page)
    for _ in range(19):
        page.keyboard.press("s")
    save(page, made.out, "#save-all")
    assert "not yet saved" not in page.inner_text("#status")
    assert "19 skipped" in page.inner_text("#skipped")
    page.click("#skipped")
    assert "Pair 1 of 19 skipped" in page.inner_text("#status")
    assert shown(page) == skipped
    page.reload()
    assert dialogs == ["beforeunload"]


def test_blocked_storage_is_announced_and_labelling_still_works(context, made):
    assert not opened(context, made).is_visible("#no-storage")
    context.add_init_script(
        "Object.defineProperty(window, 'localStorage', {get() { throw new Error('no'); }})"
    )
    page = opened(context, made)
    assert "will not be kept" in page.inner_text("#no-storage")
    assert page.is_visible("#no-storage")
    page.click("#choose-b")
    save(page, made.out)
    assert list(labels(made).values()) == [1]


def test_people_who_share_a_computer_are_told_apart_as_the_reward_does(context, made):
    names = ["Ann", " ann ", "NA", "a/b", "a b", "Straße", "STRASSE", "7", "007", "-", "null", "ı", "I"]
    page, files = opened(context, made, names[0]), set()
    for name in names:
        page.click("#switch")
        log_in(page, name).click("#choose-a")
        files.add(save(page, made.out).name.casefold())
    assert len(files) == len(names)
    users = [user for user, _ in labels(made)]
    assert sorted(map(plain_spelling, users)) == sorted(map(plain_spelling, names))
    assert len(set(users)) == len(names) - 3
    page.click("#switch")
    assert log_in(page, "\u200b ").is_visible("#login")


def test_switching_before_a_pair_has_settled_raises_no_error(context, made):
    page, errors = opened(context, made), []
    page.on("pageerror", lambda error: errors.append(error))
    page.evaluate("""async () => {
        for (const id of ["skip", "switch"]) document.getElementById(id).click();
        await new Promise((done) => setTimeout(done, 500));
    }""")
    assert (errors, page.is_visible("#login")) == ([], True)


def test_on_a_phone_both_sides_play_beside_the_buttons(context, made):
    page = opened(context, made)
    page.set_viewport_size(PHONE)
    for part in page.locator("#scenes, #choices button").all():
        box = part.bounding_box()
        assert 0 <= box["x"] < box["x"] + box["width"] <= PHONE["width"]
        assert 0 <= box["y"] < box["y"] + box["height"] <= PHONE["height"]
    page.wait_for_function("() => document.getElementById('time').value > 2")
    page.fill("#time", "7")
    steps = read_queries(made.out).segments.steps[shown(page), :, 7]
    for side, picture in enumerate(page.locator("#scenes svg").all()):
        x1, y1, x2, y2 = (
            float(picture.locator("line").first.get_attribute(end)) for end in ("x1", "y1", "x2", "y2")
        )
        drawn = np.array([y1 - y2, x1 - x2])
        assert drawn / np.linalg.norm(drawn) == pytest.approx(steps[side, :2], abs=0.03)


def test_pairs_too_many_for_one_attachment_are_split(made):
    queries = read_queries(made.out)
    steps = np.tile(queries.segments.steps, (1, 1, 2000, 1))
    long = replace(queries.segments, steps=steps, lengths=np.full((20, 2), steps.shape[2]))
    endings = Endings(np.zeros((20, 2), bool), np.zeros((20, 2)), np.zeros((20, 2, 3)))
    shown_as = (Schema.of_numbers(3, 1), list("abcd"), None, None)
    written = pages.labelling_pages(replace(queries, segments=long), endings, *shown_as)
    texts = (page.partition('id="data">')[2].partition("</script>")[0] for page in written)
    assert len(written) > 1
    assert max(map(len, written)) < 10_000_000
    assert [pair["number"] for text in texts for pair in json.loads(text)["pairs"]] == list(range(20))


@pytest.mark.parametrize(
    "name",
    ["HalfCheetah", "Hopper", "Walker2d", "Ant", "Humanoid", "Swimmer", "InvertedDoublePendulum", "Reacher"],
)
def test_a_robot_is_drawn_where_the_simulator_has_it(name):
    mujoco = pytest.importorskip("mujoco")
    with gym.make(f"{name}-v5") as env:
        env.reset(seed=0)
        for _ in range(5):
            observation = env.step(0.5 * env.action_space.high)[0]
        model, data = env.unwrapped.model, env.unwrapped.data
        mujoco.mj_kinematics(model, data)
        scene = scene_of(f"{name}-v5", {}, len(observation))
        real = data.geom_xpos[np.isin(model.geom_type, (2, 3)) & (model.geom_bodyid > 0)]
        real = real[:, [0, 1 if name in ("Swimmer", "Reacher") else 2]]
        drawn = scene.lines(observation[None])[0].mean(1)
        assert drawn - drawn[0] == pytest.approx(real - real[0], abs=1e-4)
        assert scene.speed_column is None or observation[scene.speed_column] == pytest.approx(data.qvel[0])
