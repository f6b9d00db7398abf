"""Rendering of the Jinja templates, with user-supplied text escaped."""

import re

from jinja2 import Environment, PackageLoader, StrictUndefined

from interp_core.data.modality import get_modality
from interp_core.data.schema import format_number
from interp_core.families.base import get_family
from tasks.report.contents import prepend_contents
from tasks.report.sums import format_sum

MISSING_VALUE = "\N{EN DASH}"


def render_template(name: str, *, kind: str = "html", **values: object) -> str:
    """Render this package's template `{name}.{kind}.jinja` with the variables in `values`.

    HTML is escaped automatically. A Markdown template must apply the `escape_markdown` filter.

    Raises:
        jinja2.UndefinedError: The template uses a variable or an attribute that does not exist.
    """
    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=kind == "html", undefined=StrictUndefined
    )
    environment.filters.update(
        percent=_format_percent,
        number="{:g}".format,
        amount=_format_amount,
        signed=_format_signed,
        prepend_contents=prepend_contents,
        escape_markdown=escape_markdown,
    )
    environment.globals.update(
        get_family=get_family, get_modality=get_modality, format_sum=format_sum
    )
    return environment.get_template(f"{name}.{kind}.jinja").render(**values)


def _format_percent(fraction: float | None) -> str:
    return MISSING_VALUE if fraction is None else f"{fraction:.2%}"


def _format_amount(value: float | None) -> str:
    return MISSING_VALUE if value is None else format_number(value)


def _format_signed(value: float) -> str:
    return f"{'−' if value < 0 else '+'}{format_number(abs(value))}"


def escape_markdown(text: object) -> str:
    """Return `text` on one line, with no character that Markdown or HTML would interpret."""
    line = " ".join(str(text).split()).replace("&", "&amp;").replace("<", "&lt;")
    return re.sub(r"([\\`*_\[\]|#!~>$]|:(?=//)|(?<=www)\.)", r"\\\1", line)
