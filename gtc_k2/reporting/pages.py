"""HTML pages from this package's templates, in which every value is escaped."""

from collections.abc import Mapping

import jinja2

from gtc_k2.files import AnyPath, write_lines

MAX_SKIPPED = 50  # the most skipped utterances that a page names


def write_page(path: AnyPath, template: str, content: Mapping[str, object]) -> None:
    """Fill a template, and write the page whole or not at all."""
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    write_lines(path, templates.get_template(template).generate(content))
