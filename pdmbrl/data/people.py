"""Names of columns that suggest a person. The unit of privacy follows from them, so no cell has a say."""

import difflib
import re
from collections.abc import Collection, Mapping, Sequence
from enum import IntEnum

from pdmbrl.common.errors import UserError
from pdmbrl.data.names import listed, normalise


def _either(words: str) -> str:
    return f"(?:{'|'.join(words.split())})"


# Alone, each of these is an identifier.
_PEOPLE = (
    "patient person customer participant respondent driver user owner paciente kunde usuario utilisateur"
)
# Alone, each of these could as well be a flag, a count, a kind or a treatment.
_PEOPLE_BY_ID = (
    "subject subj member account acct student pupil learner player visitor guest family child infant mother "
    "resident tenant passenger rider buyer consumer donor recipient voter volunteer candidate citizen worker "
    "staff athlete listener viewer payer contact cliente household employee client "
    "individual subscriber borrower applicant beneficiary enrollee claimant policyholder cardholder shopper"
)
_IRREGULAR_PLURALS = "people patienten kunden"
_ABBREVIATIONS = "pt pat cust emp hh sub usr mbr stu part ppt pers indiv loyalty profile"
# They appear in others' records, which are the likelier unit.
_ATTENDANTS = "doctor physician clinician nurse provider therapist teacher operator author seller courier"
_NUMBER = "no nr nbr num number"
_ID = f"id ids identifier uid uuid guid {_NUMBER} nummer key code hash ref idx index pseudonym token"
_QUALIFIER = _either("unique hashed anon anonymous pseudo masked external internal global record study")
_NUMBERED = rf"(?:_?{_QUALIFIER})?(?:_?{_either(_ID)})+(?:_{_QUALIFIER})?(?:_?\d{{1,2}})?"
_ANYONE = _either(f"{_PEOPLE} {_PEOPLE_BY_ID}")
_SEVERAL = _either(f"{_ANYONE}s {_IRREGULAR_PLURALS}")
_PERSONAL_IDS = _either(
    "mrn medical_record ssn social_security nhs national passport uid usubjid subjid uniquepid empi hhid"
)
_CONTACTS = _either("e_?mail(?:_?address)? phone_?number (?:full|first|last|given|sur|nick)_?name login")
_IDENTIFIER = re.compile(
    rf"(?:{_QUALIFIER}_?)?(?:{_either(_PEOPLE)}|{_PERSONAL_IDS}(?<!national)(?:_{_QUALIFIER})?)"
    rf"|(?:.+_)?(?:{_ANYONE}|{_SEVERAL}(?!_?{_either(_NUMBER)}$)|{_PERSONAL_IDS}){_NUMBERED}"
    rf"|(?:.+_)?{_ANYONE}_(?:mrn|ssn)|(?:id|uuid|uid)_?(?:of_|de_|du_)?(?:{_ANYONE}|{_SEVERAL})"
    rf"|{_either('pt pat cust emp hh usr mbr')}{_NUMBERED}"
)
_POSSIBLE = re.compile(
    rf"(?:{_QUALIFIER}_?)?(?:{_ANYONE}|{_either(_ATTENDANTS)}|pid|(?:{_ANYONE}_)?{_CONTACTS})"
    rf"(?:{_NUMBERED}|_{_QUALIFIER})?"
    rf"|(?:.+_)?(?:{_either(_ATTENDANTS)}{_NUMBERED}|{_SEVERAL}{_NUMBERED})"
    rf"|(?:.+_)?(?:{_ANYONE}|{_SEVERAL})_?(?:name|initials|id_.+)|{_either(_ABBREVIATIONS)}_?id"
)
_PLURAL = re.compile(_SEVERAL)
_PLURAL_ROLES = {"observations", "states", "actions", "acts", "rewards", "labels"}
_USUAL_IDS = [
    f"{word}_id" for word in f"{_PEOPLE} subject member account student household employee client".split()
]
_NUMBERED_GROUP = re.compile(rf"({_ANYONE}|{_either(_IRREGULAR_PLURALS)})[_\- ]?[a-z]?\d+", re.IGNORECASE)
_GROUP_OF_PEOPLE = re.compile(rf"({_ANYONE})s", re.IGNORECASE)
_LONGEST_NAME = 200


class Sign(IntEnum):
    """How strongly a name suggests that its column tells people apart."""

    NONE = 0
    POSSIBLE = 1
    IDENTIFIER = 2


def sign_of(name: str) -> Sign:
    """`Patient No.` and `infos/user/id` are identifiers, `member` may be one, and `patient_age` is not."""
    name = name[-_LONGEST_NAME:]
    words = {normalise(name), normalise(re.split(r"[/.](?=\w)", name)[-1])}
    if any(map(_IDENTIFIER.fullmatch, words)):
        return Sign.IDENTIFIER
    misspelt = (
        difflib.get_close_matches(word, _USUAL_IDS, n=1, cutoff=0.88) for word in words if word.endswith("id")
    )
    return Sign.POSSIBLE if any(map(_POSSIBLE.fullmatch, words)) or any(misspelt) else Sign.NONE


def find_owner(
    source: str, names: Sequence[str], roles: Mapping[str, Sequence[str]], spelt_out: Collection[str] = ()
) -> list[str]:
    """The one of `names` that says whose a record is, if any. Any doubt is an error.

    Args:
        roles: the names that have a role already. A usual name for the owner may be among them.
        spelt_out: those that a key names in full, as `columns.action=email` does.
    """
    role_of = {name: role for role, group in roles.items() for name in group}
    signs = {name: Sign.IDENTIFIER if role_of.get(name) == "user" else sign_of(name) for name in names}
    # `passengers` is a count, unless the file names its fields in the plural.
    if _PLURAL_ROLES & set(map(normalise, role_of)):
        signs |= {
            name: Sign.POSSIBLE
            for name in names
            if name not in role_of and _PLURAL.fullmatch(normalise(name))
        }
    sure = [name for name in names if signs[name] is Sign.IDENTIFIER]
    possible = [name for name in names if signs[name] is Sign.POSSIBLE]
    possible = [name for name in possible if name not in spelt_out or role_of.get(name) == "episode"]
    found = sure or possible
    if len(found) > 1:
        raise UserError(
            f"{source}: {listed(found)} could each say whose a record is. All of one person's records must "
            f"be one unit of privacy, so choose with columns.user=NAME, or set columns.user=none."
        )
    if not found or role_of.get(found[0]) in ("user", "episode") or (sure and found[0] not in role_of):
        return found
    use = f" is read as {role_of[found[0]]}, but" if found[0] in role_of else ""
    raise UserError(
        f"{source}: {found[0]!r}{use} may say whose a record is. If it does, set columns.user to it, so that "
        "all of one person's records are one unit of privacy. If nothing does, set columns.user=none."
    )


def owner_in_path(group: str) -> dict[str, str]:
    """As a field, the person after whom a group is named: `patient_7/stay_2` gives a `patient_id`."""
    parts = group.split("/")
    for parent, part in zip(["", *parts], parts, strict=False):
        if match := _NUMBERED_GROUP.match(part):
            return {f"{match[1].lower()}_id": match[0]}
        if match := _GROUP_OF_PEOPLE.fullmatch(parent):
            return {f"{match[1].lower()}_id": part}
    return {}
