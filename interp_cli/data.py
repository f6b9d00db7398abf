"""`interp data` and `interp inspect`: commands for a user's own data."""

from pathlib import Path
from typing import Annotated

import typer
from rich.table import Table
from typer import Argument, Option

from interp_cli import options
from interp_cli.output import Json, build_table, open_output

MAX_LISTED_SIZES = 8
MAX_LISTED_REASONS = 20

app = typer.Typer(help="Store datasets under a name, and list them.", no_args_is_help=True)

Source = Annotated[str, Argument(metavar="PATH", help="A file, a directory or an s3:// URL.")]


@app.command("add")
def add_named_data(
    source: Source,
    name: Annotated[
        str, Option(help="The name for --data and the run form. Reusing one adds a new version.")
    ],
    target: options.Target = None,
    task: options.Task = None,
    group: options.Group = None,
    ignore: options.Ignore = None,
    categories: options.Categories = None,
    keep: options.Keep = None,
    header: options.Header = None,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
    side: options.Side = None,
    exclude: options.Exclude = None,
    label_pattern: options.LabelPattern = None,
    skip_broken: options.SkipBroken = False,
    overrides: options.Overrides = None,
    as_json: Json = False,
) -> None:
    """Read, split and store data, so that any worker can train on it."""
    with open_output(as_json) as out:
        from tasks.datasets import aliases
        from tasks.datasets.ingestion import add_data
        from tasks.runs.run import open_store
        from tasks.settings import load_settings

        aliases.validate_alias(name)
        settings = load_settings()
        config = options.DataOptions(
            target=target,
            task=task,
            group=group,
            ignore=ignore,
            categories=categories,
            keep=keep,
            header=header,
            decimal=decimal,
            sheet=sheet,
            side=side,
            exclude=exclude,
            label_pattern=label_pattern,
            skip_broken=skip_broken,
        ).to_config(overrides or ())
        data = add_data(settings, source, config.data, config.split, prefer_stored=False)
        aliases.assign_alias(open_store(settings), name, data)
        out.print_result(
            data.model_dump(mode="json")
            | data.account.model_dump()
            | {"name": name, "id": data.name},
            *data.account.format_lines(),
            f"Stored {name} ({data.name}): {data.train} training, {data.validation} validation "
            f"and {data.test} test samples.",
            f"Try: interp train {'table' if data.columns else 'images'} --data {name}",
        )


@app.command("list")
def list_named_data(as_json: Json = False) -> None:
    """List the named datasets."""
    with open_output(as_json) as out:
        from tasks.datasets.aliases import list_aliases
        from tasks.runs.run import open_store
        from tasks.settings import load_settings

        records = list_aliases(open_store(load_settings()))
        rows = [
            [
                name,
                record.name,
                str(record.train + record.validation + record.test),
                f"{record.at:%Y-%m-%d %H:%M %Z}",
            ]
            for name, record in records.items()
        ]
        entries = [
            record.model_dump(mode="json") | {"name": name, "id": record.name}
            for name, record in records.items()
        ]
        out.print_result(
            {"data": entries},
            build_table(["Name", "Id", "Samples", "Read"], rows)
            if rows
            else "No named datasets yet.",
        )


def inspect_dataset(
    source: Source,
    target: options.Target = None,
    task: options.Task = None,
    group: options.Group = None,
    ignore: options.Ignore = None,
    categories: options.Categories = None,
    keep: options.Keep = None,
    header: options.Header = None,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
    side: options.Side = None,
    exclude: options.Exclude = None,
    label_pattern: options.LabelPattern = None,
    overrides: options.Overrides = None,
    output_path: Annotated[
        Path | None, Option("--output", help="The path of the contact sheet.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Summarise a dataset and the samples that would be skipped, and write a contact sheet."""
    with open_output(as_json) as out:
        from tasks.datasets.inspection import inspect_source
        from tasks.settings import load_settings

        config = options.DataOptions(
            target=target,
            task=task,
            group=group,
            ignore=ignore,
            categories=categories,
            keep=keep,
            header=header,
            decimal=decimal,
            sheet=sheet,
            side=side,
            exclude=exclude,
            label_pattern=label_pattern,
        ).to_config(overrides or ())
        report = inspect_source(
            source,
            config.data,
            config.split,
            contact_sheet_path=output_path,
            home=load_settings().home,
        )
        problem_lines = [f"Problem: {problem}" for problem in report.problems]
        if not report.samples:
            out.print_result(report.model_dump(mode="json"), *problem_lines)
            return
        shape = "×".join(map(str, report.input_shape))
        contents = f"rows of {shape} columns" if report.columns else f"images, read as {shape}"
        parts: list[str | Table] = [f"{report.samples} {contents}."]
        if sizes := [f"{size} ({count})" for size, count in report.sizes.items()]:
            suffix = ", and others" if len(sizes) > MAX_LISTED_SIZES else ""
            parts.append(f"Sizes: {', '.join(sizes[:MAX_LISTED_SIZES])}{suffix}.")
        parts += report.format_lines(max_listed=MAX_LISTED_REASONS)
        if class_rows := [[name, str(count)] for name, count in report.classes.items()]:
            parts.append(build_table(["Class", "Samples"], class_rows))
        parts.append(
            f"Duplicates: {report.duplicates}, of which {report.conflicts} have conflicting labels."
        )
        if split_sizes := [f"{count} {split}" for split, count in report.splits.items()]:
            parts.append(f"Splits: {', '.join(split_sizes)}.")
        parts += problem_lines
        parts.append(f"Contact sheet: {report.contact_sheet}")
        out.print_result(report.model_dump(mode="json"), *parts)
