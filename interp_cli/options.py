"""Arguments and options used by several commands."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from interp_core.errors import InputError

if TYPE_CHECKING:
    from interp_core.config import RunConfig
    from tasks.runs.run import Run

DATA_HELP_PANEL = "Reading files"


def _build_data_option(help_text: str, metavar: str) -> Any:
    return Option(
        help=help_text, metavar=metavar, show_default=False, rich_help_panel=DATA_HELP_PANEL
    )


RunId = Annotated[str, Argument(metavar="RUN", help="A run id, as listed by `interp runs`.")]
Without = Annotated[
    list[str] | None,
    Option(metavar="CONCEPT", help="Leave a concept out, and refit the head; repeatable."),
]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a setting; repeatable.")
]
Target = Annotated[
    str | None, _build_data_option("The column to predict; by default the last.", "COLUMN")
]
Task = Annotated[
    str | None,
    _build_data_option("classification (for text, or up to 20 integers) or regression.", "TASK"),
]
Group = Annotated[
    str | None,
    _build_data_option("Keep rows with the same value (a patient id) in one split.", "COLUMN"),
]
Ignore = Annotated[list[str] | None, _build_data_option("Exclude a column; repeatable.", "COLUMN")]
Categories = Annotated[
    list[str] | None,
    _build_data_option("Treat a numeric column as categorical; repeatable.", "COLUMN"),
]
Keep = Annotated[
    list[str] | None,
    _build_data_option("Use a column that would be excluded or refused; repeatable.", "COLUMN"),
]
Header = Annotated[
    bool | None,
    Option(
        "--header/--no-header",
        help="Whether a table's first row names its columns; detected by default.",
        show_default=False,
        rich_help_panel=DATA_HELP_PANEL,
    ),
]
Decimal = Annotated[
    str | None, _build_data_option("The decimal separator, where 1,234 is ambiguous.", "MARK")
]
Sheet = Annotated[str | None, _build_data_option("The worksheet to read from a workbook.", "NAME")]
Side = Annotated[
    int | None,
    _build_data_option("Downscale larger images to this size; by default 128.", "PIXELS"),
]
Exclude = Annotated[
    list[str] | None,
    _build_data_option("Leave out matching files or directories; repeatable.", "GLOB"),
]
LabelPattern = Annotated[
    str | None,
    _build_data_option("Take an image's class from its name: the first group.", "REGEX"),
]
SkipBroken = Annotated[
    bool,
    Option(
        "--skip-broken",
        help="List unreadable samples and continue without them.",
        rich_help_panel=DATA_HELP_PANEL,
    ),
]


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """A command's options for reading files. The field names are those of DataConfig."""

    target: str | None = None
    task: str | None = None
    group: str | None = None
    ignore: list[str] | None = None
    categories: list[str] | None = None
    keep: list[str] | None = None
    header: bool | None = None
    decimal: str | None = None
    sheet: str | None = None
    side: int | None = None
    exclude: list[str] | None = None
    label_pattern: str | None = None
    skip_broken: bool = False

    def to_overrides(self) -> list[str]:
        """Return a `data.KEY=VALUE` override for every option that was passed."""
        return [
            f"data.{name}="
            + (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
            for name, value in asdict(self).items()
            if value is not None and (value is not False or name == "header")
        ]

    def to_config(self, overrides: Sequence[str] = ()) -> RunConfig:
        """Return a config of which only `data` and `split` are meaningful.

        These options take precedence over `overrides`, the values of `--set`.

        Raises:
            InputError: An override is invalid, or its key is outside data.* and split.*.
        """
        from interp_core.config import LayerConfig, RunConfig
        from interp_core.config_file import apply_overrides

        for override in overrides:
            if not override.startswith(("data.", "split.")):
                raise InputError(
                    f"--set {override!r} does not apply to this command. "
                    "Only data.* and split.* settings do."
                )
        placeholder_config = RunConfig(layers=(LayerConfig(neurons=1),))
        return apply_overrides(placeholder_config, [*overrides, *self.to_overrides()])


def open_run(run_id: str) -> Run:
    """Open a run in the configured store. Raises InputError if there is no such run."""
    from tasks.runs.run import Run
    from tasks.settings import load_settings

    return Run.from_id(load_settings(), run_id)
