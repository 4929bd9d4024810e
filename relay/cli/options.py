"""Options that several commands share."""

from collections.abc import Callable
from typing import Any

import click

from relay import wire


def check_texts(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> list[str]:
    if not all(map(str.strip, texts)):
        raise click.BadParameter("it is empty")
    return [check_text(ctx, param, text) for text in texts]


def check_run(ctx: click.Context, param: click.Parameter, run: str | None) -> str | None:
    if run is not None and not wire.ID.fullmatch(run):
        raise click.BadParameter(f"a run's id is {wire.ID_RULE}")
    return run


def check_text(ctx: click.Context, param: click.Parameter, text: str) -> str:
    """Replace what is not valid UTF-8, since command-line arguments can be any bytes."""
    return text.encode(errors="replace").decode()


def split_label(pair: str) -> tuple[str, str]:
    key, equals, value = pair.partition("=")
    if not (key and equals):
        raise click.BadParameter(f"{pair!r} is not KEY=VALUE", param_hint="'--label'")
    return key, value


def _parse_labels(ctx: click.Context, param: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    return dict(split_label(check_text(ctx, param, pair)) for pair in pairs)


def label_option(help: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return click.option(
        "--label", "labels", metavar="KEY=VALUE", multiple=True, callback=_parse_labels, help=help
    )


number_argument = click.argument("number", type=click.IntRange(1, wire.SEQ_MAX))
run_argument = click.argument("run", callback=check_run)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
