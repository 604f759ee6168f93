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
    "quiet": "boolean",
    "ids": "bigint[]",
    "claims": "bigint[]",
    "keep": "float8",
}


class Statement(NamedTuple):
    schema: str
    function: str
    arguments: dict[str, Any]
    single: bool = False
    """Whether each `text[]` argument is given as its one element, which drivers send faster."""

    @classmethod
    def create(cls, schema: str, new: NewItems) -> "Statement":
        if len(new) == 1:
            row = {name: column[0] for name, column in new.columns.items()}
            return cls(schema, "create_items", new.shared | row, True)
        return cls(schema, "create_items", new.shared | new.columns)

    @property
    def values(self) -> tuple[Any, ...]:
        return tuple(self.arguments.values())

    @property
    def needs_transaction(self) -> bool:
        return self.function == "complete"

    def sql(self, mark: str = "${number}") -> str:
        """`mark` is the driver's placeholder, with `{number}` in it if it counts."""
        return _sql(self.schema, self.function, tuple(self.arguments), self.single, mark)


@lru_cache(maxsize=1024)
def _sql(schema: str, function: str, names: tuple[str, ...], single: bool, mark: str) -> str:
    arguments = []
    for number, name in enumerate(names, 1):
        value = mark.format(number=number)
        if single and _TYPES[name] == "text[]":
            arguments.append(f"{name} => array[cast({value} as text)]")
        else:
            arguments.append(f"{name} => cast({value} as {_TYPES[name]})")
    return f'select "{schema}".{function}({", ".join(arguments)})'
