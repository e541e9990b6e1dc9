"""This module parses the value of `-o`, so that a bad template is refused before any request."""

from pathlib import Path
from typing import Any

import click

from kubectl_gputop.model.errors import UsageError

_TEMPLATE_FORMATS = {"jsonpath": "TEMPLATE", "jsonpath-file": "FILE", "custom-columns": "HEADER:PATH,..."}


class OutputFormat(click.Choice[str]):
    """The value is one of the command's formats, or `FORMAT=TEMPLATE`. A template in a file is read here."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        name, _, template = str(value).partition("=")
        if name not in _TEMPLATE_FORMATS:
            return super().convert(value, param, ctx)
        if not template:
            self.fail(f"write it as {name}={_TEMPLATE_FORMATS[name]}.", param, ctx)
        from kubectl_gputop.render.template_formats import document_printer

        try:
            if name == "jsonpath-file":
                name, template = "jsonpath", Path(template).read_text(encoding="utf-8")
            document_printer(f"{name}={template}")
        except (UsageError, OSError, UnicodeError) as error:
            self.fail(f"{error}.", param, ctx)
        return f"{name}={template}"
