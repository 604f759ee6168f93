"""A call to one SQL function, in a form that any driver can send."""

from functools import lru_cache
from typing import Any, Literal, NamedTuple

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
# Drivers spend more on each element of an array than Postgres does on splitting one text, but
# joining is another copy of the data.
_LONGEST_JOINED = 256
_MOST_JOINED = 2**26
_SEPARATOR = 30  # a control character, which no JSON text contains

Form = Literal["arrays", "single", "joined"]


class Statement(NamedTuple):
    schema: str
    function: str
    arguments: dict[str, Any]
    form: Form = "arrays"
    """`single`: each `text[]` is given as its one element. `joined`: `data` is one text."""

    @classmethod
    def create(cls, schema: str, new: NewItems) -> "Statement":
        if len(new) == 1:
            row = {name: column[0] for name, column in new.columns.items()}
            return cls(schema, "create_items", new.shared | row, "single")
        arguments: dict[str, Any] = new.shared | new.columns
        if new.size > min(_LONGEST_JOINED * len(new), _MOST_JOINED):
            return cls(schema, "create_items", arguments)
        arguments["data"] = chr(_SEPARATOR).join(arguments["data"])
        return cls(schema, "create_items", arguments, "joined")

    @property
    def values(self) -> tuple[Any, ...]:
        return tuple(self.arguments.values())

    @property
    def needs_transaction(self) -> bool:
        return self.function == "complete"

    def sql(self, mark: str = "${number}") -> str:
        """`mark` is the driver's placeholder, with `{number}` in it if it counts."""
        return _sql(self.schema, self.function, tuple(self.arguments), self.form, mark)


@lru_cache(maxsize=1024)
def _sql(schema: str, function: str, names: tuple[str, ...], form: Form, mark: str) -> str:
    arguments = []
    for number, name in enumerate(names, 1):
        value = mark.format(number=number)
        if form == "single" and _TYPES[name] == "text[]":
            value = f"array[cast({value} as text)]"
        elif form == "joined" and name == "data":
            value = f"string_to_array(cast({value} as text), chr({_SEPARATOR}))"
        else:
            value = f"cast({value} as {_TYPES[name]})"
        arguments.append(f"{name} => {value}")
    return f'select "{schema}".{function}({", ".join(arguments)})'
