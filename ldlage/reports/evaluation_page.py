"""The report of an evaluation."""

from ldlage.evaluation.results import Results
from ldlage.reports import figures, plots
from ldlage.reports.pages import fill

# Table 2 of Sakata et al., on OULP-Age's official test list.
PUBLISHED = {"mae": 5.43, "cs1": 0.248, "cs5": 0.623, "cs10": 0.824}


def render(results: Results, show_images: bool) -> str:
    manifest = results.data.manifest
    is_oulp_age = manifest.layout == "OULP-Age" and manifest.official_sides and not manifest.synthetic
    with plots.style():
        drawn = {
            "examples": figures.examples(results, show_images),
            "scatter": figures.scatter(results),
            "cs_curve": figures.cs_curve(results),
            "coverage": figures.coverage(results),
            "width": figures.width(results),
            "training": figures.training(results),
        }
        published = PUBLISHED if is_oulp_age and "stratum" not in results.rows else None
        facts = {"m": results.metrics, "card": results.card, "manifest": manifest, "notes": results.notes()}
        return fill("evaluation.html", drawn, published=published, **facts)
