"""Keeps users' middleware from passing a failure off as a success."""

from typing import Self


class Unswallowed:
    """Goes around an exit stack whose innermost exit is `notice`."""

    def __init__(self) -> None:
        self._errors: list[BaseException] = []

    def notice(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if error is not None:
            self._errors.append(error)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        try:
            if self._errors and kind is None:
                raise self._errors[0]
        finally:
            self._errors.clear()  # a cycle would keep the traceback's frames alive
