"""A payload comes back as it went in, or is refused with its place and without its values."""

import enum
import math
import traceback
import tracemalloc
from collections import Counter, OrderedDict, defaultdict
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any, Generic, Literal, NamedTuple, NotRequired, TypedDict, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import pydantic
import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from aioqueue import ConfigurationError, PayloadError, RawJSON

T = TypeVar("T")
SECRET = "hunter2-hunter2"
ID = UUID(int=7)
NOW = datetime(2026, 10, 25, 2, 30, 0, 5, tzinfo=ZoneInfo("Europe/Berlin"))


class Level(enum.IntEnum):
    LOW = 1


class Colour(enum.StrEnum):
    RED = "red"


@dataclass
class Line:
    sku: str
    price: float = 0.0


@dataclass
class GiftLine(Line):
    note: str = ""


@dataclass
class Order:
    lines: list[Line]
    extra: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Rich:
    at: datetime = datetime(2026, 1, 2, tzinfo=UTC)
    day: date = date(2026, 1, 2)
    wait: timedelta = timedelta(seconds=1.5)
    id: UUID = ID
    cost: Decimal = Decimal("1.10")
    blob: bytes = b"\0\xff"
    level: Level = Level.LOW
    pair: tuple[int, str] = (1, "a")
    tags: frozenset[str] = frozenset("a")


@dataclass(eq=False)
class Uncompared:
    value: Any


@dataclass
class Box(Generic[T]):
    value: T


@dataclass
class Flat:
    count: int = 1
    share: float = 0.5
    name: str = "a"
    flag: bool = True
    either: int | str | None = 1


@dataclass
class Bounded:
    count: Annotated[int, msgspec.Meta(ge=0)]


@dataclass
class Doubled:
    count: int

    def __post_init__(self):
        self.count *= 2


class Point(NamedTuple):
    x: int
    y: int


class Mail(TypedDict):
    to: str
    cc: NotRequired[list[str]]


class Cat(msgspec.Struct, tag=True, rename="camel"):
    lives_left: int


class Dog(msgspec.Struct, tag=True):
    name: str


class User(pydantic.BaseModel):
    user_id: int = pydantic.Field(alias="userId")
    seen: datetime | None = None
    score: float = 0.0
    extra: Any = None


class Contact(pydantic.BaseModel, extra="allow"):
    site: pydantic.HttpUrl
    name: str = pydantic.Field("", serialization_alias="fullName")

    @pydantic.computed_field
    def host(self) -> str:
        return self.site.host


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


class Team(msgspec.Struct):
    lead: User


def nested(depth):
    value = 0
    for _ in range(depth):
        value = [value]
    return value


async def round_trip(app, kind, value):
    queue = app.queue("q", kind)
    await queue.create_item(value)
    return (await queue.claim_item()).data


def same_types():
    yield from (Rich(), Point(1, 2), Order([Line("a", 1.5)], {"a": [None]}), Team(User(userId=1)))
    yield User(userId=1, seen=datetime(2026, 1, 1), extra={"a": [1]})
    yield Contact(site="https://example.com/a", name="Ada", nickname="A")


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        *((type(value), value) for value in same_types()),
        (Any, {"z": [1, 1.0, True, None, -0.0, 1e300, 2**80], "a": '\0\n\u2028"\\😀'}),
        (Any, None),
        (Any, nested(256)),
        (Any, ["[" * 1000, '\\"{' * 1000]),
        (Mail, {"to": "ada"}),
        (Box[Line], Box(Line("a"))),
        (Cat | Dog, Cat(9)),
        (list[User], [User(userId=1)]),
        (dict[int, set[UUID]], {1: {UUID(int=1)}}),
        (Literal["a"] | None, "a"),
    ],
)
async def test_comes_back_identical(app, kind, value):
    assert repr(await round_trip(app, kind, value)) == repr(value)


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        (Line, Line("a", 1), Line("a", 1.0)),
        (Any, OrderedDict(a=1), {"a": 1}),
        (Any, defaultdict(list, a=[1]), {"a": [1]}),
        (dict[str, int], Counter("aa"), {"a": 2}),
        (str, Colour.RED, "red"),
        (datetime, NOW, datetime.fromisoformat(NOW.isoformat())),
        (User, User(userId=1, seen=NOW), User(userId=1, seen=NOW.isoformat())),
    ],
)
async def test_an_equal_value_of_the_declared_type_is_taken(app, kind, value, expected):
    assert repr(await round_trip(app, kind, value)) == repr(expected)


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [
        (Any, {"a": [SECRET, math.nan]}, r"\$\.a\[1\] is NaN"),
        (Any, {"when": NOW}, r"\$\.when is a datetime but would come back as a str"),
        (Any, {"a": (1, SECRET)}, r"\$\.a is a tuple"),
        (Any, {"a": {SECRET}}, r"\$\.a is a set"),
        (Any, {"a": {1: SECRET}}, r"\$\.a has an int as a key"),
        (Any, {"a": {None: SECRET}}, r"\$\.a has a key that is None"),
        (Any, {"a": Level.LOW}, r"\$\.a is a Level"),
        (Any, {"a": SECRET.encode()}, r"\$\.a is a bytes"),
        (Any, {"a": SECRET + "\ud800"}, r"\$\.a holds a lone surrogate"),
        (Any, {"a": object()}, r"\$\.a is an object"),
        (Any, {"a": iter([SECRET])}, r"\$\.a is an iterator"),
        (Any, {"a": 10**5000}, r"\$\.a is an integer"),
        (Any, Line(SECRET), r"app\.queue\(name, Line\)"),
        (Any, nested(257), "256 levels"),
        (Any, nested(100_000), "256 levels"),
        (Line, {"sku": SECRET}, r"\$ is a dict"),
        (Line, GiftLine("a", note=SECRET), r"\$ is a GiftLine"),
        (Order, Order([Line("a", SECRET)]), r"\$\.lines\[0\]\.price"),
        (Order, Order([Line("a", math.inf)]), r"\$\.lines\[0\]\.price is NaN or infinite"),
        (Order, Order([], {"c": Colour.RED}), r"\$\.extra\.c is a Colour"),
        (Uncompared, Uncompared((SECRET,)), r"\$\.value is a tuple"),
        (Mail, {"to": "a", "bcc": SECRET}, r"\$\.bcc .* would be lost"),
        (Mail, {"cc": [SECRET]}, "missing required field `to`"),
        (Colour, SECRET, "Invalid enum value"),
        (int, True, "Expected `int`"),
        (float, 2**53 + 1, r"\$ is an int"),
        (float | None, math.nan, "NaN"),
        (Annotated[str, msgspec.Meta(max_length=3)], SECRET, "length <= 3"),
        (User, User(userId=1, score=math.nan), r"\$\.score is NaN"),
        (User, User(userId=1, extra={"at": NOW}), r"\$\.extra\.at is a datetime"),
        (User, User(userId=1, extra=Level.LOW), r"\$\.extra is a Level"),
        (User, User.model_construct(userId=SECRET), r"\$\.userId"),
        (Team, Team(User.model_construct(userId=SECRET)), r"\$\.lead\.userId"),
        (RawJSON, f'["{SECRET}", NaN]', "not valid JSON"),
        (RawJSON, '"\\ud800"', "surrogate"),
        (RawJSON, "[" * 300 + "]" * 300, "256 levels"),
        (Login, Login(password=SECRET), r"\$\.password"),
    ],
    ids=lambda _: "",
)
async def test_is_refused_with_its_place_and_without_its_values(app, kind, value, message):
    queue = app.queue("q", kind)
    with pytest.raises(PayloadError, match=message) as caught:
        await queue.create_item(value)
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    assert await queue.number_of_items() == 0


async def test_one_bad_item_of_many_is_named_and_none_is_added(app):
    queue = app.queue("q")
    with pytest.raises(PayloadError, match=r"item 700 at \$\.n"):
        await queue.create_items({"n": math.nan if n == 700 else n} for n in range(1000))
    assert await queue.number_of_items() == 0


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        (Flat(), Flat(count=True)),
        (Flat(), Flat(count=1.5)),
        (Flat(), Flat(count=None)),
        (Flat(), Flat(count=-(10**4299))),
        (Flat(), Flat(share=math.nan)),
        (Flat(either=None), Flat(share=-math.inf)),
        (Flat(), Flat(share=2**53 + 1)),
        (Flat(), Flat(name=ID)),
        (Flat(), Flat(name="\ud800")),
        (Flat(), Flat(flag=1)),
        (Flat(), Flat(either=1.5)),
        (Line("a"), GiftLine("a")),
        (Bounded(0), Bounded(-1)),
        (Doubled(0), Doubled(1)),
    ],
    ids=lambda _: "",
)
async def test_a_bad_item_cannot_hide_among_good_ones(app, good, bad):
    queue = app.queue("q", type(good))
    for values, place in ([good] * 50 + [bad, good], 50), ([bad] * 50, 0):
        with pytest.raises(PayloadError, match=f"item {place} "):
            await queue.create_items(values)
    await queue.create_items([good] * 50)
    assert [item.data for item in await queue.claim_items(200)] == [good] * 50


@pytest.mark.parametrize("repeats", [1, 1000])
async def test_any_text_stays_within_its_own_item(app, repeats):
    values = [Flat(name=chr(code) * repeats) for code in (*range(128), 0x2028, 0x1F600)]
    queue = app.queue("q", Flat)
    ids = await queue.create_items(values)
    claimed = await queue.claim_items(200)
    assert [(item.id, item.data) for item in claimed] == list(zip(ids, values, strict=True))


async def test_the_size_limit_counts_bytes_of_json(app):
    largest = "é" * (2**23 - 1)
    assert await round_trip(app, str, largest) == largest
    with pytest.raises(PayloadError, match="16 MiB"):
        await app.queue("q").create_item(largest + "a")


@pytest.mark.parametrize(
    ("kind", "wrap"),
    [
        (Any, lambda value: value),
        (Any, lambda value: [math.nan, value]),
        (Any, lambda value: ["\ud800", value]),
        (Uncompared, Uncompared),
        (User, lambda value: User(userId=1, extra=value)),
        (User, lambda value: User(userId=1, extra=[{None: 1}, value])),
    ],
)
@pytest.mark.parametrize("shape", ["shared", "cyclic"])
async def test_an_endless_value_is_refused_in_bounded_memory(app, kind, wrap, shape):
    value = ["x" * 1000]
    if shape == "cyclic":
        value.append(value)
    else:
        for _ in range(18):  # 260 MB of JSON
            value = [value, value]
    tracemalloc.start()
    try:
        with pytest.raises(PayloadError):
            await app.queue("q", kind).create_item(wrap(value))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 100 * 2**20


@pytest.mark.parametrize("kind", [complex, dict[Point, int], Line | Order, Box[type]])
async def test_a_type_that_json_cannot_carry_is_refused(app, kind):
    with pytest.raises(ConfigurationError, match="cannot be a payload type"):
        app.queue("q", kind)


PLAIN = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
PLAIN |= st.text()
ODD = st.sampled_from([math.nan, Level.LOW, Colour.RED, NOW, b"a", Decimal(1), (), {1}, Line("a")])


def trees(leaves, keys):
    def branches(inner):
        return st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3)

    return st.recursive(leaves, branches, max_leaves=6)


@pytest.mark.parametrize(
    ("kind", "wrap"),
    [
        (Any, lambda value: value),
        (Order, lambda value: Order([], {"a": value})),
        (Uncompared, Uncompared),
        (User, lambda value: User(userId=1, extra=value)),
    ],
)
def test_any_value_comes_back_identical_or_is_refused(make_app, kind, wrap):
    queue = make_app().queue("q", kind).sync
    plain = trees(PLAIN, st.text()).map(lambda value: (value, True))
    odd = trees(PLAIN | ODD, st.text() | PLAIN | st.just(Colour.RED)).map(lambda v: (v, False))

    @seed(1)
    @settings(max_examples=60, deadline=None, database=None, suppress_health_check=[*HealthCheck])
    @given(plain | odd)
    def check(case):
        value, must_work = wrap(case[0]), case[1]
        try:
            queue.create_item(value)
        except PayloadError:
            assert not must_work
            return
        item = queue.claim_item()
        queue.delete_item(item)
        assert repr(item.data) == repr(value)

    check()
