"""The report's templates. Every value that enters one is escaped."""

import jinja2

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("ocufed.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(values)
