"""Text given as a plain string or as chat messages."""

import json
from typing import Any

from pdmbrl.common.errors import UserError
from pdmbrl.data.limits import check_characters
from pdmbrl.data.tables.json_records import embedded_json

Message = dict[str, str]
Text = str | list[Message]

_BODY = {"content", "tool_calls", "function_call"}


def checked_text(value: Any, place: str, calls: bool = True) -> Text:
    """`value` as a string or as messages with string contents. `place` names it in an error.

    With `calls`, each tool call of a message is one more line of its content: `name({"argument": 1})`.
    """
    if isinstance(value, str):
        return _encodable(value)
    messages = [value] if isinstance(value, dict) else value
    if isinstance(messages, list) and messages and all(map(is_message, messages)):
        return [{"role": m["role"], "content": _encodable(_content(m, place, calls))} for m in messages]
    found = "is missing" if value is None else "is neither text nor chat messages"
    raise UserError(f'{place} {found}. Give a string, or a list such as [{{"role": ..., "content": ...}}].')


def plain_text(text: Text) -> str:
    """What an encoder reads. A lone message reads as its content, so both spellings score alike."""
    if isinstance(text, str):
        return text
    if len(text) == 1:
        return text[0]["content"]
    return "\n".join(f"{message['role']}: {message['content']}" for message in text)


def parsed_cell(cell: Any) -> Any:
    """A CSV file spells chat messages as JSON text. Any other text stays as it is."""
    spelt = isinstance(cell, str) and "".join(cell[:20].split()).startswith('[{"') and '"role"' in cell
    return embedded_json(cell) if spelt else cell


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("role"), str) and not _BODY.isdisjoint(value)


def _content(message: dict[str, Any], place: str, calls: bool) -> str:
    content, made = message.get("content"), message.get("tool_calls") or message.get("function_call") or []
    made = embedded_json(made) if isinstance(made, str) else made
    made = list(made) if isinstance(made, list) else [made]
    texts = []
    for part in (
        content if isinstance(content, list) else [] if content is None and made else [{"text": content}]
    ):
        if isinstance(part, dict) and isinstance(part.get("text"), str):
            texts.append(part["text"])
        elif isinstance(part, dict) and part.get("type") == "tool_use":
            made.append(part)
        elif isinstance(part, dict) and part.get("type") == "tool_result":
            texts.append(_content(part, place, calls))
        else:
            raise UserError(
                f"{place} has a message whose content is not text. Keep only text and tool calls."
            )
    check_characters(place, len(text := "".join(texts)))
    return "\n".join(filter(None, [text, *(_call(call, place) for call in made if calls)]))


def _call(call: Any, place: str) -> str:
    function = call.get("function") or call if isinstance(call, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise UserError(f'{place} has a tool call without a name. Write {{"name": ..., "arguments": ...}}.')
    arguments = function.get("arguments") or function.get("input") or function.get("parameters") or {}
    arguments = _plain(embedded_json(arguments) if isinstance(arguments, str) else arguments)
    return f"{function['name']}({json.dumps(arguments, ensure_ascii=False, sort_keys=True, default=str)})"


def _plain(value: Any) -> Any:
    """Parquet gives every row the keys and number types of all the others. This takes those out again."""
    if isinstance(value, dict):
        return {key: _plain(part) for key, part in value.items() if part is not None}
    if isinstance(value, list):
        return [_plain(part) for part in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _encodable(text: str) -> str:
    """JSON can spell half a surrogate pair, which tokenizers refuse."""
    return text.encode(errors="replace").decode()
