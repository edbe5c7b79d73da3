"""The released estimates of a policy, wherever the user has put them."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pdmbrl.common.errors import UserError
from pdmbrl.common.folders import home
from pdmbrl.loading.releases import read_guarantee
from pdmbrl.migrations.estimates import todays_judgements
from pdmbrl.models.judgement import ESTIMATE_FILE, Judgement, StatedEstimate
from pdmbrl.models.policy import POLICY_FILE
from pdmbrl.models.stated_privacy import StatedGuarantee
from pdmbrl.runs import files
from pdmbrl.runs.folder import RunFolder
from pdmbrl.runs.home_files import write_in_home
from pdmbrl.runs.stored import explained_damage

ESTIMATES_FOLDER = "estimates"


@dataclass(frozen=True)
class FoundEstimate:
    stated: StatedEstimate
    judgement: Judgement
    """That of the policy which was looked for."""
    guarantee: StatedGuarantee


def note_estimate(folder: RunFolder, stated: StatedEstimate) -> None:
    """Keep in the user's home where each policy's estimate is, so that its report leaves none out."""
    with suppress(UserError):
        for judgement in stated.runs:
            place = files.to_json(folder.path.resolve()).encode()
            write_in_home(_notes(judgement.policy_sha256) / folder.run_id, place)


def find_estimates(run: RunFolder, named: str | Path | None) -> list[FoundEstimate]:
    """The one that is `named`, or else those in the run's folder and those that the user has made."""
    if not run.has(POLICY_FILE) and named is None:
        return []
    digest = hashlib.sha256(run.read_bytes(POLICY_FILE)).hexdigest()
    if named is not None:
        if (found := _read(RunFolder.open(named), digest)) is None:
            raise UserError(f"{named} does not judge the policy of {run.path}. Give an estimate of that run.")
        return [found]
    files.refuse_links(run.path, inside := run.path / ESTIMATES_FOLDER)
    places = [path.resolve() for path in sorted(inside.glob("*")) if not path.is_symlink()]
    places += [Path(str(files.read_json(note))) for note in sorted(_notes(digest).glob("[!.]*"))]
    folders = (RunFolder.open(place) for place in dict.fromkeys(places) if RunFolder.is_run(place))
    estimates = (_read(folder, digest) for folder in folders if folder.has(ESTIMATE_FILE))
    # A copy of a folder is no second estimate.
    return list({each.stated.model_dump_json(): each for each in estimates if each}.values())


def read_estimate(folder: RunFolder) -> StatedEstimate:
    with explained_damage(folder.release / ESTIMATE_FILE):
        return StatedEstimate.model_validate(todays_judgements(folder.read_json(ESTIMATE_FILE)))


def _read(folder: RunFolder, digest: str) -> FoundEstimate | None:
    stated = read_estimate(folder)
    own = next((judgement for judgement in stated.runs if judgement.policy_sha256 == digest), None)
    return FoundEstimate(stated, own, read_guarantee(folder)) if own else None


def _notes(digest: str) -> Path:
    return home() / ESTIMATES_FOLDER / digest
