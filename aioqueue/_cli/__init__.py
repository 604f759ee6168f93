"""The command line."""

import sys
from typing import NoReturn

import click

from aioqueue._cli import add, dashboard, look, manage, runs, work
from aioqueue._cli.mistakes import explain


@click.group(
    commands=[
        *(runs.cron, runs.run, work.work, add.add),
        *(look.list_queues, look.items, look.show, look.health),
        *(manage.retry, manage.release, manage.delete, manage.cancel),
        *(manage.pause, manage.resume, manage.migrate, dashboard.dashboard),
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="aioqueue", message="aioqueue %(version)s")
def cli() -> None:
    """Run, fill and inspect background queues on Postgres."""


def main() -> NoReturn:
    """Run the command in `sys.argv`, and exit."""
    try:
        sys.exit(cli.main(prog_name="aioqueue", standalone_mode=False))
    except Exception as error:
        sys.exit(explain(error))
