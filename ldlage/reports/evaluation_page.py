"""The report of an evaluation: of a model, or of a file of predictions."""

from typing import Any

from matplotlib.figure import Figure

from ldlage.errors import printable
from ldlage.evaluation import published
from ldlage.evaluation.external_results import ExternalResults
from ldlage.evaluation.results import Results
from ldlage.evaluation.saliency import GroupSaliency
from ldlage.reports import figures, pictures, plots
from ldlage.reports.pages import fill


def render(results: Results, saliency: list[GroupSaliency], show_images: bool) -> str:
    with plots.style():
        drawn = {
            "examples": figures.examples(results, show_images),
            **_accuracy(results),
            "coverage": figures.coverage(results),
            "width": figures.width(results),
            "training": figures.training(results),
        }
        if results.metrics["age_checks"]:
            drawn["age_checks"] = figures.age_checks(results)
        maps = pictures.saliency_maps(saliency, show_images)
        return fill("evaluation.html", drawn, card=results.card, saliency=maps, **_facts(results, show_images))


def render_external(results: ExternalResults, show_images: bool) -> str:
    """Shows only what ages, and perhaps intervals, can support: nothing about distributions, levels or training."""
    measured = [name for name, value in results.metrics.items() if value is not None]
    with plots.style():
        facts = _facts(results, show_images)
        return fill("external.html", _accuracy(results), name=printable(results.name), measured=measured, **facts)


def _accuracy(results: Results | ExternalResults) -> dict[str, Figure]:
    ages, estimates = results.ages, results.found.age
    scatter = figures.scatter(ages, estimates)
    return {"scatter": scatter, "bias": figures.bias(ages, estimates), "cs_curve": figures.cs_curve(ages, estimates)}


def _facts(results: Results | ExternalResults, show_images: bool) -> dict[str, Any]:
    manifest, rows = results.data.manifest, results.rows
    return {
        "m": results.metrics,
        "manifest": manifest,
        "notes": results.notes(),
        "published": published.FIGURES["ldl"] if published.apply_to(manifest) and "stratum" not in rows else None,
        "worst": pictures.worst_errors(results.data, rows, results.table(), show_images),
    }
