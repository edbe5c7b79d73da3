import http.server
import runpy
import shutil
import threading
from pathlib import Path

import pytest

from pdmbrl.common.errors import UserError
from pdmbrl.data.trajectories.load import load_trajectories
from pdmbrl.data.trajectories.named import d4rl_env
from pdmbrl.tasks.envs import installed_version
from tests.data.made import OWN_FINALS, WRITERS, assert_holds, make_episodes, write_minari

EPISODES = make_episodes(observation_dim=11, action_dim=3)
NAME, FILE = "hopper-medium-replay-v2", "hopper_medium_replay-v2.hdf5"


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A stand-in for D4RL's host on the loopback address. It answers with `server.reply`."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self.path)
            status, length, body = server.reply
            self.send_response(status)
            if length is not None:
                self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.content = [], WRITERS["d4rl"](tmp_path / "source", EPISODES).read_bytes()
        monkeypatch.setenv("PDMBRL_D4RL_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("D4RL_DATASET_DIR", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_d4rl_name_is_downloaded_once_into_d4rls_cache(server, tmp_path):
    server.reply = 200, len(server.content), server.content
    for _ in range(2):
        data = load_trajectories(NAME, OWN_FINALS)
        assert_holds(data, EPISODES)
    assert server.requests == [f"/gym_mujoco_v2/{FILE}"]
    assert [path.name for path in (tmp_path / "cache").iterdir()] == [FILE]
    assert (data.recorded_env_id, data.env_id) == ("Hopper-v2", "Hopper-v4")


@pytest.mark.parametrize("fault", ["missing", "cut short", "cut short, no length", "error page", "huge"])
def test_a_failed_download_leaves_nothing(fault, server, tmp_path):
    server.reply = {
        "missing": (404, 0, b""),
        "cut short": (200, len(server.content), server.content[:-100]),
        "cut short, no length": (200, None, server.content[:-100]),
        "error page": (200, 6, b"<html>"),
        "huge": (200, 10**12, b""),
    }[fault]
    with pytest.raises(UserError, match="too large" if fault == "huge" else f"Cannot download {NAME}"):
        load_trajectories(NAME)
    assert list((tmp_path / "cache").iterdir()) == []


def test_a_misspelt_d4rl_name_gets_a_suggestion(server):
    with pytest.raises(UserError, match="Did you mean hopper-medium-v2"):
        load_trajectories("hoper-medium-v2")
    assert server.requests == []


@pytest.fixture
def remote(tmp_path, monkeypatch):
    """A stand-in for Minari's remote storage."""

    class Remote:
        requests, fails = [], False

        def download_dataset(self, name, folder):
            self.requests.append(name)
            write_minari(folder / name, EPISODES, env="Hopper-v5")
            if self.fails:
                raise ConnectionError("the connection was reset")

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    monkeypatch.setattr("minari.storage.remotes.get_cloud_storage", Remote)
    return Remote


def test_a_minari_id_is_downloaded_whole_or_not_at_all(remote, tmp_path):
    remote.fails = True
    with pytest.raises(UserError, match="connection was reset"):
        load_trajectories("mujoco/hopper/medium-v0")
    assert list((tmp_path / "minari/mujoco/hopper").iterdir()) == []
    remote.fails = False
    for _ in range(2):
        assert load_trajectories("mujoco/hopper/medium-v0").env_id == "Hopper-v5"
    assert len(remote.requests) == 2


def test_a_private_id_is_only_looked_for_locally(remote, tmp_path):
    with pytest.raises(UserError, match="does not exist"):
        load_trajectories("ward/patients-v0")
    folder = write_minari(tmp_path / "minari/ward/patients-v0", EPISODES, "arrow")
    assert_holds(load_trajectories("ward/patients-v0"), EPISODES)
    assert remote.requests == []
    shutil.rmtree(folder / "data" / "2")
    with pytest.raises(UserError, match="holds 3 episodes, but its 'total_episodes' is 4"):
        load_trajectories("ward/patients-v0")


SAMPLES = Path(__file__).parents[3] / "shared" / "data" / "d4rl_samples"


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="D4RL's samples in ../shared/data are absent")
def test_d4rl_is_evaluated_in_the_version_that_replays_it():
    replay = runpy.run_path(str(Path(__file__).parents[2] / "experiments/datasets/replay_d4rl.py"))
    data, chosen = (
        load_trajectories(SAMPLES / "walker2d-expert.npz", {"ends": "breaks"}),
        installed_version(d4rl_env("walker2d-expert-v2")),
    )
    ours, newest = (replay["replay_errors"](data, env_id, 20)[0] for env_id in (chosen, "Walker2d-v5"))
    differ = abs(ours - newest) > 0.1
    assert differ.sum() > 10
    assert (ours < newest)[differ].mean() > 0.9
