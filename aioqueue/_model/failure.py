"""Turns an exception into text that is always safe to store."""

from traceback import walk_tb

_MESSAGE_LENGTH = 2000
_FRAMES = 20
_RELATED = 5


def summary(error: BaseException) -> str:
    """The exception's type and message."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    try:
        message = str(error)
    except BaseException:
        message = "<its message could not be read>"
    if len(message) > _MESSAGE_LENGTH:
        message = message[:_MESSAGE_LENGTH] + "…"
    name = type(error).__name__
    return _storable(f"{name}: {message}" if message else name)


def describe(error: BaseException) -> str:
    """The summary, where it was raised, and its causes. Reads no source files, to stay cheap."""
    lines: list[str] = []
    pending = [error]
    for count, each in enumerate(pending):
        if count == _RELATED:
            break
        lines.append(("from " if count else "") + summary(each))
        for frame, line in list(walk_tb(each.__traceback__))[-_FRAMES:]:
            if not frame.f_globals.get("__name__", "").startswith("aioqueue._"):
                lines.append(f"  at {frame.f_code.co_filename}:{line} in {frame.f_code.co_name}")
        if isinstance(each, BaseExceptionGroup):
            pending += each.exceptions[:_RELATED]
        elif cause := each.__cause__ or (None if each.__suppress_context__ else each.__context__):
            pending.append(cause)
    return _storable("\n".join(lines))


def _storable(text: str) -> str:
    return text.replace("\0", "\\x00").encode(errors="backslashreplace").decode()
