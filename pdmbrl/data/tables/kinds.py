"""A file's format, told from its content. One that is not read is named, with what to do about it."""

import re
import zipfile
from pathlib import Path
from typing import Literal, TypeAlias

from pdmbrl.common.errors import UserError
from pdmbrl.data.tables.decoding import open_bytes

Kind: TypeAlias = Literal["text", "npz", "parquet", "workbook", "dta", "sav", "por", "sas7bdat", "xport"]

_OPENING_BYTES = 1024
_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
_SAVE = "Save the table in it as CSV or Parquet"
_EXPORT = "Export the table that you need as CSV or Parquet"
_UNPACK = "Unpack it, and name the file inside"

# Libraries of signatures lack Stata, SAS, R, MATLAB and DuckDB, and take ordinary headers for binary formats.
_READ: dict[bytes, Kind] = {
    rb"PAR1": "parquet",
    rb"\xd0\xcf\x11\xe0": "workbook",
    rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01": "dta",
    rb"\$FL[23]": "sav",
    rb".{40}ASCII SPSS PORT FILE": "por",
    rb"\0{12}\xc2\xea\x81\x60": "sas7bdat",
    rb"HEADER RECORD\*{7}LIB": "xport",
}
_NOT_READ = {
    rb"SQLite format 3\0": f"an SQLite database. {_EXPORT}",
    rb".{8}DUCK.\0": f"a DuckDB database. {_EXPORT}",
    rb"\0\x01\0\0Standard (Jet|ACE) DB": f"an Access database. {_EXPORT}",
    rb"PGDMP[\0-\x08]": f"a PostgreSQL dump. {_EXPORT}",
    rb"[\x03\x30\x83\x8b].[\x01-\x0c][\x01-\x1f]...\0": f"a dBase table. {_SAVE}",
    rb".{257}ustar(\0|  \0)": f"a tar archive. {_UNPACK}",
    rb"7z\xbc\xaf": f"a 7z archive. {_UNPACK}",
    rb"Rar!\x1a": f"a RAR archive. {_UNPACK}",
    rb"BZh\d1AY&SY": f"compressed with bzip2. {_UNPACK}",
    rb"\xfd7zXZ": f"compressed with xz. {_UNPACK}",
    rb"\x28\xb5\x2f\xfd": f"compressed with Zstandard. {_UNPACK}",
    rb"\x04\x22\x4d\x18": f"compressed with LZ4. {_UNPACK}",
    rb"RD[XA][23]\n|X\n\0\0\0[\x02\x03]": "R data. In R, save the table with write.csv",
    rb"\x80[\x02-\x05]": f"a pickle, which could run code and is never opened. {_SAVE}",
    rb"MATLAB \d\.\d MAT-file": "a MATLAB file. In MATLAB, save the table with writetable",
    rb"\x93NUMPY": "a single NumPy array, without names. Save named arrays with numpy.savez",
    rb"\x89HDF": f"an HDF5 file, which is read only for logged steps, and not gzipped. {_SAVE}",
    rb"ARROW1|FEA1|\xff{4}": f"a bare Arrow or Feather file. {_SAVE}",
    rb"Obj\x01": f"an Avro file. {_SAVE}",
    rb"ORC[\0-\x08\n\x11]": f"an ORC file. {_SAVE}",
    rb"\0{12}\xc2\xea\x81\x63": "a SAS catalogue of formats. Name the .sas7bdat file with the data",
    rb"\*\*COMPRESSED\*\*": "a SAS CPORT file. In SAS, save the table as .sas7bdat or with the XPORT engine",
    rb"%PDF-": f"a PDF document. {_SAVE}",
    rb"\xd0\xcf\x11\xe0.{508}\xec\xa5": f"a Word document. {_SAVE}",
    rb"\{\\rtf": f"an RTF document. {_SAVE}",
    rb"\x89PNG|\xff\xd8\xff": "a picture. Name the file that holds the table itself",
    rb"(?i)(\xef\xbb\xbf)?\s*<(\?xml |!doctype html|html|table)": f"HTML or XML. {_SAVE}",
    rb"version https://git-lfs": "a Git LFS pointer. Fetch the data with `git lfs pull`",
}
_NOT_READ_MEMBERS = {
    r"word/document\.xml": f"a Word document. {_SAVE}",
    r"ppt/presentation\.xml": f"a PowerPoint presentation. {_SAVE}",
    r"Index/Document\.iwa": "an Apple Numbers or Pages document. Export it as CSV or for Excel",
    r".*/data\.pkl": f"a PyTorch file, which holds a pickle and is never opened. {_SAVE}",
}


def kind_of(path: Path) -> Kind:
    """Whatever has no known signature counts as text, and only text may be gzipped."""
    with path.open("rb") as stored, open_bytes(path) as unpacked:
        own, opening = stored.read(_OPENING_BYTES), unpacked.read(_OPENING_BYTES)
    if own.startswith(_ZIP):
        return _kind_of_archive(path)
    for signature, problem in _NOT_READ.items():
        if re.match(signature, opening, re.DOTALL):
            raise UserError(f"{path} is {problem}.")
    kind = next((kind for signature, kind in _READ.items() if re.match(signature, opening, re.DOTALL)), None)
    if opening != own and (kind or opening.startswith(_ZIP)):
        raise UserError(f"{path} is compressed with gzip, and is not text. {_UNPACK}.")
    return kind or "text"


def _kind_of_archive(path: Path) -> Kind:
    with zipfile.ZipFile(path) as archive:
        members = archive.namelist()
    if not members or any(name.endswith(".npy") for name in members):
        return "npz"
    if {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}.intersection(members):
        return "workbook"
    for signature, problem in _NOT_READ_MEMBERS.items():
        if any(re.fullmatch(signature, name) for name in members):
            raise UserError(f"{path} is {problem}.")
    raise UserError(f"{path} is a ZIP archive without NumPy arrays. {_UNPACK}.")
