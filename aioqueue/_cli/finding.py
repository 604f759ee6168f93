"""Finds the user's app."""

import importlib
import sys
import tomllib
from operator import attrgetter
from pathlib import Path

import click

from aioqueue import AioqueueError, App
from aioqueue._cli.mistakes import show_traceback


def find_app(reference: str | None, *, required: bool) -> App:
    """The app named by `reference` or in pyproject.toml; failing that, one with no workers."""
    if reference := reference or _configured():
        return _load(reference)
    if required:
        raise click.UsageError(
            "no app is named: pass --app module:attr, set AIOQUEUE_APP, "
            'or put app = "module:attr" under [tool.aioqueue] in pyproject.toml'
        )
    return App()


def _configured() -> str | None:
    try:
        project = tomllib.loads(Path("pyproject.toml").read_text("utf-8-sig"))
    except FileNotFoundError:
        return None
    except (OSError, ValueError) as error:
        raise click.UsageError(f"cannot read pyproject.toml ({error}): fix it") from None
    match project:
        case {"tool": {"aioqueue": {"app": reference}}}:
            return str(reference)
    return None


def _load(reference: str) -> App:
    name, _, attribute = reference.partition(":")
    attribute = attribute or "app"
    if name.endswith(".py") or not all(name.split(".")) or "/" in name:
        raise click.UsageError(
            f"{reference!r} does not name an app: write module:attr, as in shop.tasks:app"
        )
    sys.path.insert(0, str(Path.cwd()))
    try:
        module = importlib.import_module(name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise click.UsageError(
                f"there is no module {name!r} in {Path.cwd()} or on the Python path: "
                "check --app, or run this from the project's directory"
            ) from None
        if not isinstance(error, AioqueueError):
            show_traceback(_from_users_code(error))
        raise click.ClickException(f"importing {name!r} failed: {error}") from None
    try:
        app = attrgetter(attribute)(module)
    except AttributeError:
        app = None
    if not isinstance(app, App):
        apps = [f"{name}:{key}" for key, value in vars(module).items() if isinstance(value, App)]
        advice = f"try --app {apps[0]}" if apps else "point --app at an aioqueue.App"
        raise click.UsageError(f"module {name!r} has no App called {attribute!r}: {advice}")
    return app


def _from_users_code(error: Exception) -> Exception:
    """Drop the frames that lead to the import."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_name != "<module>":
        frames = frames.tb_next
    return error.with_traceback(frames)
