"""The report of an evaluation."""

from ldlage.evaluation import published
from ldlage.evaluation.results import Results
from ldlage.reports import figures, plots
from ldlage.reports.pages import fill


def render(results: Results, show_images: bool) -> str:
    manifest = results.data.manifest
    with plots.style():
        drawn = {
            "examples": figures.examples(results, show_images),
            "scatter": figures.scatter(results.ages, results.found.age),
            "bias": figures.bias(results),
            "cs_curve": figures.cs_curve(results),
            "coverage": figures.coverage(results),
            "width": figures.width(results),
            "training": figures.training(results),
        }
        if results.metrics["age_checks"]:
            drawn["age_checks"] = figures.age_checks(results)
        paper = published.FIGURES["ldl"] if published.apply_to(manifest) and "stratum" not in results.rows else None
        facts = {"m": results.metrics, "card": results.card, "manifest": manifest, "notes": results.notes()}
        return fill("evaluation.html", drawn, published=paper, **facts)
