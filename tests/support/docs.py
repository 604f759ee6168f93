"""The manual's code blocks: reading them, and following a page as a user would."""

import re
import shlex
import subprocess

from tests.support.project import CHECKOUT
from tests.support.waiting import eventually

FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
_SERVERS = (["aioqueue", "work"], ["aioqueue", "dashboard"])


def read(page):
    """The text of a page, given by its path in the checkout."""
    return (CHECKOUT / page).read_text("utf-8")


def code(page, language="python", heading=None):
    """A page's blocks in `language`, joined; or only the first after `heading`."""
    text = read(page) if heading is None else read(page).split(f"# {heading}\n", 1)[1]
    blocks = [body for kind, body in FENCE.findall(text) if kind == language]
    assert blocks, f"{page} has no {language} block"
    return blocks[0] if heading else "\n".join(blocks)


async def follow(project, page, replacements=None):
    """Save each Python block under the name in its first line, and type each `console` block.

    A command must print what the page shows. Returns how many were run.
    """
    text, commands = read(page), 0
    for old, new in (replacements or {}).items():
        text = text.replace(old, new)
    for language, body in FENCE.findall(text):
        if language == "python":
            project.write(re.match(r"# (\w+\.py)\n", body)[1], body)
        elif language == "console":
            for step in re.split(r"^\$ ", body, flags=re.MULTILINE)[1:]:
                command, _, shown = step.partition("\n")
                await _type(project, shlex.split(command), _pattern(shown))
                commands += 1
    return commands


async def _type(project, words, expected):
    if words[0] == "export":
        project.env.update([words[1].split("=", 1)])
        return
    arguments = {"python": words[1:], "aioqueue": ["-m", *words]}[words[0]]
    process = project.python(*arguments, stderr=subprocess.STDOUT)

    def printed():
        return expected.fullmatch(" ".join(process.stdout.split()))

    if words[:2] in _SERVERS:
        await eventually(lambda: printed() or process.returncode is not None)
        assert process.returncode is None, process
    else:
        await process.finish()
    assert printed(), process


def _pattern(shown):
    """Spacing, times, dates and pids may differ, and `...` stands for anything."""
    fixed = re.split(
        r"( ?\.\.\. ?|\d+\.\d+|[\d-]{10} [\d:]{8}|(?<=pid )\d+)", " ".join(shown.split())
    )
    fixed[::2] = map(re.escape, fixed[::2])
    fixed[1::2] = [".*" if "..." in part else r"[\d .:-]+" for part in fixed[1::2]]
    return re.compile("".join(fixed))
