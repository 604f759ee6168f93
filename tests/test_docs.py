"""The manual: its programs run as written, its links resolve, and its reference fits the code."""

import ast
import dataclasses
import inspect
import re
import typing
from importlib import import_module
from itertools import pairwise
from pathlib import Path

import httpx
import pytest

import aioqueue
from aioqueue import App, Queue, WorkerDefinition
from tests.faults.tour import tour
from tests.support import eventually
from tests.support.addresses import HOST, free_port, is_listening
from tests.support.docs import FENCE, code, follow, read
from tests.support.project import CHECKOUT

API = "docs/reference/api.md"
DEPLOYING = "docs/how-to/deploying.md"
MODULES = ["aioqueue", "aioqueue.testing", "aioqueue.dashboard"] + [
    f"aioqueue.integrations.{name}" for name in ("django", "opentelemetry", "prometheus")
]


async def test_the_readme(project):
    project.env["AIOQUEUE_DSN"] = None
    assert await follow(project, "README.md") == 1


async def test_the_quickstart(project):
    project.env["AIOQUEUE_DSN"] = None
    port = free_port()
    elsewhere = {"$ aioqueue dashboard": f"$ aioqueue dashboard --port {port}", ":8000": f":{port}"}
    assert await follow(project, "docs/quickstart.md", elsewhere) == 13


async def test_cron_over_http(project, app):
    project.write_app("app.worker('q')(lambda data: None)")
    project.write("web.py", code(DEPLOYING, heading="Cron over HTTP"))
    project.python(
        "-m", "uvicorn", "web:api", "--port", port := free_port(), env={"CRON_TOKEN": "t"}
    )
    await app.queue("q").create_items([1, 2])
    await eventually(lambda: is_listening(port))
    async with httpx.AsyncClient(trust_env=False, timeout=60) as client:
        url = f"http://{HOST}:{port}/cron"
        assert (await client.post(url)).status_code == 403
        assert (await client.post(url, headers={"authorization": "Bearer t"})).json() == {"q": 2}


async def test_monitoring(project, fresh_dsn):
    visit = """
from starlette.testclient import TestClient
print(TestClient(api).get("/admin/queues/").status_code)
print(TestClient(api).get("/admin/queues/", auth=("ops", "pw")).status_code)
"""
    env = {"AIOQUEUE_DSN": fresh_dsn, "OPS_PASSWORD": "pw"}
    process = await project.script(code("docs/how-to/monitoring.md") + visit, env=env).finish()
    assert process.stdout.split() == ["ok", "401", "200"]


async def test_what_changing_a_type_does_to_waiting_items(app):
    await app.queue("q").create_items([{"kept": 1, "removed": 2}, {"renamed": 1}])
    seen = []

    @dataclasses.dataclass
    class New:
        kept: int
        added: int = 5

    @app.worker("q")
    async def handle(data: New):
        seen.append(data)

    assert (await app.cron())["q"].retried == 1
    assert seen == [New(1, 5)]


async def test_a_worker_needs_only_the_documented_grants(
    app, make_app, postgres, dsn, conn, schema
):
    role = f"{schema}_worker"
    postgres.sql(f"create role {role} login password '{postgres.password}'")
    grants = code(DEPLOYING, "sql", "Migrations and roles")
    await conn.execute(grants.replace("aioqueue", schema).replace("shop_worker", role))
    await tour(make_app(dsn.replace("//app:", f"//{role}:"), migrate=False))


def public():
    """Each (module or class, name, value) that users can reach."""
    for module in map(import_module, MODULES):
        for name in module.__all__:
            yield module, name, (value := getattr(module, name))
            if inspect.isclass(value) and not issubclass(value, BaseException):
                for member, item in inspect.getmembers(value):
                    plain = getattr(item, "fget", item)
                    ours = inspect.isfunction(plain) and plain.__module__.startswith("aioqueue")
                    if ours and not member.startswith("_"):
                        yield value, member, item


def documented_aliases():
    """A type alias has no `__doc__` of its own: its docstring is the string that follows it."""
    for file in Path(aioqueue.__file__).parent.rglob("*.py"):
        body = ast.parse(file.read_text("utf-8")).body
        for statement, following in pairwise(body):
            if isinstance(statement, ast.Assign) and isinstance(following, ast.Expr):
                yield ast.unparse(statement.targets[0])


def test_every_public_name_has_a_docstring():
    aliases = set(documented_aliases())

    def has_one(name, value):
        if inspect.isclass(value):  # a dataclass makes one up from its signature
            return value.__doc__ and not value.__doc__.startswith(f"{name}(")
        if inspect.isfunction(value) or isinstance(value, property):
            return value.__doc__
        return name in aliases

    assert not [name for _, name, value in public() if not has_one(name, value)]


def quoted():
    return re.findall(r"`([^`]+)`", read(API))


def test_the_reference_mentions_every_public_name_field_and_option():
    names = {name for _, name, _ in public()} | {n for n in vars(App()) if not n.startswith("_")}
    for _, _, value in public():
        if dataclasses.is_dataclass(value):
            names |= {field.name for field in dataclasses.fields(value)}
    [options] = typing.get_args(Queue.create_item.__annotations__["options"])
    names |= typing.get_origin(options).__annotations__.keys()
    assert {"App", "create_item", "cron_time", "on_duplicate", "totals"} <= names
    assert not names - set(re.findall(r"\w+", " ".join(quoted())))


def test_the_reference_has_every_worker_option_with_its_default():
    table = read(API).split("### Worker options")[1].split("\n#")[0]
    shown = re.findall(r"^\| `(\w+)` \| `(.+?)` \|", table, re.MULTILINE)
    _name, *options = dataclasses.fields(WorkerDefinition)
    assert {name: ast.literal_eval(text) for name, text in shown} == {
        option.name: option.default for option in options
    }


def test_the_reference_has_every_signature():
    text = " ".join(quoted()).replace('"', "'").replace("=...", "=Ellipsis")

    def signature(name, value):
        real = inspect.signature(value)
        bare = [p.replace(annotation=p.empty) for p in real.parameters.values() if p.name != "self"]
        return re.sub("<.*>", "REGISTRY", f"{name}{inspect.Signature(bare)}")

    # These are shown as decorators, or as methods that users write.
    others = {"service", "before_cron", "around_items", "around_create"}
    others |= {"process_item", "process_items"}
    functions = [(n, v) for _, n, v in public() if inspect.isfunction(v) and n not in others]
    signatures = {signature(name, value) for name, value in [("App", App), *functions]}
    assert not {each for each in signatures if each not in text}


PAGES = sorted(
    str(file.relative_to(CHECKOUT))
    for pattern in ("*.md", "docs/**/*.md", "benchmarks/*.md")
    for file in CHECKOUT.glob(pattern)
)


def prose(page):
    return FENCE.sub("", read(page))


def links(page):
    """Each (file, anchor) that a page refers to by a relative link."""
    for target in re.findall(r"\]\((?!\w+:)([^)]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield ((CHECKOUT / page).parent / path if path else CHECKOUT / page).resolve(), anchor


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    assert not [
        f"{file}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]


def test_the_readme_lists_every_page():
    listed = {file for file, _ in links("README.md")}
    assert not set(CHECKOUT.resolve().glob("docs/**/*.md")) - listed
