"""report.html: one file, with its figures inside, that loads nothing and runs nothing."""

import base64

from jinja2 import Environment, PackageLoader, StrictUndefined

from ldlage.evaluation.results import Results
from ldlage.reports import figures, plots

# Table 2 of Sakata et al., on OULP-Age's official test list.
PUBLISHED = {"mae": 5.43, "cs1": 0.248, "cs5": 0.623, "cs10": 0.824}


def render(results: Results, show_images: bool) -> str:
    with plots.style():
        drawn = {
            "examples": figures.examples(results, show_images),
            "scatter": figures.scatter(results),
            "cs_curve": figures.cs_curve(results),
            "coverage": figures.coverage(results),
            "width": figures.width(results),
            "training": figures.training(results),
        }
        images = {name: base64.b64encode(plots.encode(figure, "svg")).decode() for name, figure in drawn.items()}
    manifest = results.data.manifest
    is_oulp_age = manifest.layout == "OULP-Age" and manifest.official_sides and not manifest.synthetic
    pages = Environment(loader=PackageLoader("ldlage.reports", "."), autoescape=True, undefined=StrictUndefined)
    return pages.get_template("report.html").render(
        m=results.metrics,
        card=results.card,
        manifest=manifest,
        notes=results.notes(),
        images=images,
        published=PUBLISHED if is_oulp_age else None,
    )
