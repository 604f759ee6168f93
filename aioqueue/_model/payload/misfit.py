"""What is wrong with a payload, and where. Messages name places and types, never values."""

import re
from contextlib import suppress
from typing import Any

import msgspec

from aioqueue._model.errors import PayloadError

SURROGATE = "holds a lone surrogate, which is not valid Unicode"

Path = tuple[Any, ...]


class Misfit(Exception):
    """What is wrong, and where. It becomes a `PayloadError` once the subject is known."""

    def __init__(self, problem: str, where: Path | str = ()) -> None:
        self.problem = problem
        self.place = where if isinstance(where, str) else "$" + steps(where)

    def error(self, subject: str = "The payload") -> PayloadError:
        return PayloadError(f"{subject} at {self.place} {self.problem}.")


class NestedMisfit(Misfit, ValueError):
    """Pydantic's refusal. As a `ValueError`, msgspec adds the place of the model to it."""


def steps(path: Path) -> str:
    """A path as in `.rows[3].when`, kept short, with control characters escaped."""
    if len(path) > 16:
        return f"{steps(path[:8])}...{steps(path[-4:]).removeprefix('.')}"
    text = ""
    for step in path:
        if isinstance(step, str):
            text += f".{step[:60]}" if step.isidentifier() else f"[{step[:60]!r}]"
        else:
            text += f"[{step}]" if type(step) is int and step.bit_length() < 64 else "[...]"
    return text


def explain(error: BaseException) -> Misfit:
    """A library's error without the values that it quotes. A user's own error stays the cause."""
    if isinstance(error, Misfit):
        error.__cause__ = None
        return error
    if isinstance(error, RecursionError):
        return Misfit("nests too deep, or contains itself")
    if isinstance(error, UnicodeEncodeError):
        return Misfit(SURROGATE)
    if isinstance(error, msgspec.ValidationError):
        problem, _, place = str(error).partition(" - at `")
        if place.startswith("key` in `"):
            problem += " as a key"
        place = place.removeprefix("key` in `").removesuffix("`") or "$"
        if isinstance(inner := error.__cause__, NestedMisfit):
            return Misfit(inner.problem, place + inner.place.removeprefix("$"))
        problem = re.sub(r"(?s)^(Invalid (?:enum )?value) .*", r"\1", problem)
        misfit = Misfit(f"does not fit its type: {problem[:500]}", place)
        misfit.__cause__ = error.__cause__
        return misfit
    if isinstance(error, msgspec.DecodeError):
        return Misfit(f"is not valid JSON: {str(error).removeprefix('JSON is malformed: ')}")
    reason = type(error).__name__
    with suppress(Exception):
        reason += f": {str(error)[:500]}"
    misfit = Misfit(f"cannot be rebuilt: {reason}")
    misfit.__cause__ = error
    return misfit
