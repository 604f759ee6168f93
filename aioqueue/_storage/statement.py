"""A call to one SQL function, in a form that any driver can send."""

from functools import lru_cache
from typing import Any, NamedTuple

from aioqueue._model.new_items import NewItems

_TYPES = {
    "queue": "text",
    "data": "text[]",
    "delay": "float8",
    "run_at": "timestamptz",
    "priority": "integer",
    "keys": "text[]",
    "unique_keys": "text[]",
    "on_duplicate": "text",
    "after": "bigint[]",
    "metadata": "text[]",
    "reliable": "boolean",
    "installation": "text",
    "ids": "bigint[]",
    "claims": "bigint[]",
    "keep": "float8",
}


class Statement(NamedTuple):
    schema: str
    function: str
    arguments: dict[str, Any]

    @classmethod
    def create(cls, schema: str, new: NewItems) -> "Statement":
        return cls(schema, "create_items", new.shared | new.columns)

    @property
    def values(self) -> tuple[Any, ...]:
        return tuple(self.arguments.values())

    @property
    def needs_transaction(self) -> bool:
        return self.function == "complete"

    def sql(self, mark: str = "${number}") -> str:
        """`mark` is the driver's placeholder, with `{number}` or `{name}` in it."""
        return _sql(self.schema, self.function, tuple(self.arguments), mark)


@lru_cache(maxsize=1024)
def _sql(schema: str, function: str, names: tuple[str, ...], mark: str) -> str:
    arguments = ", ".join(
        f"{name} => cast({mark.format(number=number, name=name)} as {_TYPES[name]})"
        for number, name in enumerate(names, 1)
    )
    return f'select "{schema}".{function}({arguments})'
