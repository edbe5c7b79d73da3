"""Other people's text, made safe to show."""

import html
import re

# Control characters but for the tab and the newline, marks that reorder a line, and halves of a character.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# An underscore inside a word, as in a setting's name, means nothing to Markdown.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")
_FORMULA_STARTS = ("=", "+", "-", "@")


def printable(text: str) -> str:
    """`text` with whatever a terminal would obey spelt out, as in `\\x1b`."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    """As `printable`, with newlines and tabs spelt out too."""
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def without_references(text: str) -> str:
    """A setting in which nothing such as `${seed}` is filled in."""
    return re.sub(r"(?=\$\{[\w.]+\})", r"\\", text)


def markdown_text(text: str) -> str:
    """One line of Markdown that shows `text` as it is, in a table's cell too."""
    return html.escape(_MARKDOWN_SYNTAX.sub(r"\\\g<0>", one_line(text)), quote=False)


def spreadsheet_text(text: str) -> str:
    """A CSV cell that a spreadsheet shows, and never computes."""
    line = one_line(text)
    return f"'{line}" if line.lstrip().startswith(_FORMULA_STARTS) else line
