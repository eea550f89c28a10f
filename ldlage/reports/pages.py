"""A report is one HTML file, with its figures inside, that loads nothing and runs nothing."""

import base64
from collections.abc import Mapping

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from ldlage.reports import plots


def fill(template: str, figures: Mapping[str, Figure], **values: object) -> str:
    """Renders a template with its values, and with each figure as an SVG image in `images`."""
    images = {name: base64.b64encode(plots.encode(figure, "svg")).decode() for name, figure in figures.items()}
    pages = Environment(loader=PackageLoader("ldlage.reports"), autoescape=True, undefined=StrictUndefined)
    return pages.get_template(template).render(images=images, **values)
