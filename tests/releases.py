"""Ways to make a release of someone else's, or a damaged one, without pdmbrl's own writers."""

import hashlib
import json
import shutil

import safetensors.torch


def stranger_copy(run, place, checksums=False):
    """A copy of the run's release/, by default as it would be from before there were checksums."""
    release = shutil.copytree(run / "release", place)
    if not checksums:
        drop_checksums(release)
    return release


def drop_checksums(release):
    (release / "format.json").write_text('{"format_version": 1}')


def edit_json(path, change):
    value = json.loads(path.read_text())
    change(value)
    path.write_text(json.dumps(value))


def edited_tensors(content, change):
    """`change(tensors, description)` works in place."""
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    tensors, meta = safetensors.torch.load(content), json.loads(header["__metadata__"]["pdmbrl"])
    change(tensors, meta)
    return safetensors.torch.save(tensors, {"pdmbrl": json.dumps(meta)})


def edit_tensors(path, change):
    path.write_bytes(edited_tensors(path.read_bytes(), change))


def edit_start(run, **settings):
    """Change the settings that sensitive/ says the run began with, under a checksum that fits."""
    edit_checkpoint(run, "run", lambda _, meta: meta["config"].update(settings))


def edit_checkpoint(run, name, change):
    for path in (run / "sensitive").glob(f"{name}.checkpoint*"):
        payload = edited_tensors(path.read_bytes()[32:], change)
        path.write_bytes(hashlib.sha256(payload).digest() + payload)


def name_env(release, env):
    drop_checksums(release)
    edit_json(release / "config.json", lambda config: config.update(env=env))
    edit_tensors(release / "world_model.safetensors", lambda _, meta: meta["spaces"].update(env_id=env))
