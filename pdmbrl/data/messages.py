"""Text given as a plain string or as chat messages."""

from typing import Any

from pdmbrl.common.errors import UserError

Message = dict[str, str]
Text = str | list[Message]


def checked_text(value: Any, place: str) -> Text:
    """`value` as a string or as messages with string contents. `place` names it in an error."""
    if isinstance(value, str):
        return _encodable(value)
    messages = [value] if isinstance(value, dict) else value
    if isinstance(messages, list) and messages and all(_is_message(message) for message in messages):
        return [{"role": m["role"], "content": _encodable(_content(m["content"], place))} for m in messages]
    found = "is missing" if value is None else "is neither text nor chat messages"
    raise UserError(f'{place} {found}. Give a string, or a list such as [{{"role": ..., "content": ...}}].')


def plain_text(text: Text) -> str:
    """What an encoder reads. A lone message reads as its content, so both spellings score alike."""
    if isinstance(text, str):
        return text
    if len(text) == 1:
        return text[0]["content"]
    return "\n".join(f"{message['role']}: {message['content']}" for message in text)


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("role"), str) and "content" in value


def _content(content: Any, place: str) -> str:
    if isinstance(content, str):
        return content
    if isinstance(content, list) and all(
        isinstance(p, dict) and isinstance(p.get("text"), str) for p in content
    ):
        return "".join(part["text"] for part in content)
    raise UserError(f"{place} has a message whose content is not text. Keep only messages that hold text.")


def _encodable(text: str) -> str:
    """JSON can spell half a surrogate pair, which tokenizers refuse."""
    return text.encode(errors="replace").decode()
