"""Results, on standard output."""

from typing import TYPE_CHECKING, Any

from ldlage.errors import printable
from ldlage.inference.estimates import Prediction
from ldlage.io import storage
from ldlage.reports import table

if TYPE_CHECKING:
    from ldlage.splits.audit import Audit


def print_metrics(metrics: dict[str, Any]) -> None:
    raw = "raw_" if metrics["coverage"] is None else ""
    folds = {fold["name"]: fold for fold in metrics.get("folds", [])}
    print(f"\nOn {_test_images(metrics)}{f', mean of {len(folds)} folds' if folds else ''}:")
    promise = f"{metrics['level'] * 100:g}%"
    covered = f"In raw {promise} range" if raw else f"In {promise} interval"
    columns = [  # key, title, width, format
        ("n", "Images", 8, ","),
        ("mae", "MAE", 7, ".2f"),
        ("bias", "Bias", 8, "+.2f"),
        ("cs5", "CS(5)", 8, ".1%"),
        (f"{raw}coverage", covered, 18, ".1%"),
        (f"{raw}width", "Width", 7, ".1f"),
        ("flagged", "Flagged", 9, ".1%"),
    ]
    tables = {"Fold": folds, "Stratum": metrics.get("by_stratum", {}), "Age": metrics["by_age"] | {"All": metrics}}
    width = 1 + max(len(name) for title, groups in tables.items() if groups for name in (title, *groups))
    for title, groups in tables.items():
        if groups:
            print(f"  {title:<{width}}" + "".join(heading.rjust(size) for _, heading, size, _ in columns))
        for name, group in groups.items():
            cells = (_number(group.get(key), spec).rjust(size) for key, _, size, spec in columns)
            print(f"  {name:<{width}}" + "".join(cells))
    if together := metrics.get("together"):
        coverage = "" if together["coverage"] is None else f", and {together['coverage']:.1%} are in their interval"
        print(
            f"  With a subject's images together, MAE is {together['mae']:.2f} on {together['n']:,} subjects{coverage}."
        )
    if spread := metrics.get("spread"):
        print("  Over the candidates, MAE runs from {min:.2f} to {max:.2f}, with SD {sd:.2f}.".format(**spread["mae"]))
    if metrics["synthetic"]:
        print(f"  The best possible MAE on synthetic walkers is {metrics['best_possible_mae']:.2f}, on average.")
    if metrics["leakage"]:
        print(f"  {metrics['leakage']}")


def print_sweep(metrics: dict[str, Any]) -> None:
    winner = metrics["winner"]
    print(f"\nTrial {winner['trial']} wins, with a validation MAE of {winner['validation_mae']:.2f}:")
    for key, value in winner["values"].items():
        print(f"  {key}={f'{value:.3g}' if isinstance(value, float) else value}")
    if "mae" in metrics:
        print_metrics(metrics)
    if folds := metrics["other_folds"]:
        maes = ", ".join(f"{fold['mae']:.2f} ({fold['candidate']}-{fold['trains_on']})" for fold in folds)
        print(f"  Other folds overlap the choice, and show only the spread. MAE: {maes}")


def print_comparison(metrics: dict[str, Any]) -> None:
    columns, pairs = table.columns_for(metrics), metrics["pairs"]
    print(f"\nOn {_test_images(metrics)}, mean ± SD over seeds:")
    rows = [[name, *(table.cell(method, each) for each in columns)] for name, method in metrics["methods"].items()]
    _print_aligned([["Method", *(each.title for each in columns)], *rows])
    if measured := [pair for pair in pairs if pair["lower"] is not None]:
        together = f"intervals that hold for all {len(pairs)} pairs at once" if pairs[1:] else "interval"
        print(f"\nDifferences in MAE, with {'' if pairs[1:] else 'a '}{metrics['confidence']:.0%} {together}:")
        words = ("{first} - {second}", "{difference:+.2f}", "{lower:+.2f} to {upper:+.2f}")
        verdicts = [f"{pair['better']} is better" if pair["better"] else "not told apart" for pair in measured]
        _print_aligned([[*(w.format(**pair) for w in words), v] for pair, v in zip(measured, verdicts, strict=True)])
    if len(measured) < len(pairs):
        print("  An interval for a network takes two seeds that finish.")
    for remark in table.remarks(metrics):
        print(f"  {printable(remark)}")


def print_methods(metrics: dict[str, Any]) -> None:
    methods, published = metrics["methods"], metrics["published"] or {}
    width = 1 + max(len(method["title"]) for method in methods.values())
    print(f"\nOn {_test_images(metrics)}:")
    header = f"  {'Method':<{width}}{'MAE':>7}{'CS(1)':>8}{'CS(5)':>8}{'CS(10)':>8}"
    print(f"{header}  Published MAE" if published else header)
    for name, method in methods.items():
        figures = "{mae:>7.2f}{cs1:>8.1%}{cs5:>8.1%}{cs10:>8.1%}".format(**method) if "mae" in method else "  diverged"
        theirs = f"{published[name]['mae']:>15.2f}" if published else ""
        print(f"  {method['title']:<{width}}{figures:<31}{theirs}".rstrip())
    if metrics["spread"]:
        print(f"  {metrics['spread']['verdict']}")


def print_split(summary: dict[str, Any]) -> None:
    images, best = summary["images"], summary["candidates"][0]
    width = max(8, *map(len, images["R"]))
    print(f"\nImages with seed {best['seed']}:\n  {'Stratum':<{width}}{'S1':>9}{'S2':>9}{'R':>9}  KS D of ages")
    for name in [*dict.fromkeys([*(summary["ratios"] or ()), *images["R"]]), None]:
        counts = (images[subset][name] if name else sum(images[subset].values()) for subset in ("S1", "S2", "R"))
        tests = best["by_stratum"].get(name) if name else best
        print(
            f"  {name or 'All':<{width}}"
            + "".join(f"{n:>9,}" for n in counts)
            + (f"  {tests['ks']:.4f}" if tests else "")
        )


def print_audit(audit: "Audit", most: int | None) -> None:
    rows = sum(audit.images.values())
    print(f"{audit.subjects:,} subjects. Rows: " + ", ".join(f"{n:,} in {side}" for side, n in audit.images.items()))
    if audit.compared_by_pixels < rows:
        print(f"Rows whose pixels were not compared (see --images): {rows - audit.compared_by_pixels:,}")
    for title, findings in (
        ("Subjects on two sides", audit.subjects_on_two_sides),
        ("Identical images on two sides", audit.images_on_two_sides),
        ("Near copies on two sides", audit.near_copies_on_two_sides),
        ("Label conflicts", audit.label_conflicts),
    ):
        print(f"{title}: {len(findings):,}")
        for name, detail in findings[:most]:
            print(f"  {name}: {detail}")
        if most and len(findings) > most:
            print("  ... --all lists the rest.")
    if audit.leaks:
        for side in [side for side in audit.images if "test" in side.lower()] or audit.images:
            leaking, share = audit.leaking_images[side], audit.leaking_share[side]
            print(f"Rows in {side} that leak: {leaking:,} of {audit.images[side]:,} ({share:.1%})")
    print("The split leaks." if audit.leaks else "No leakage found.")


def print_examples(examples: list[tuple[float, Prediction]]) -> None:
    print(f"\nA few synthetic test subjects:\n  {'Image':<14}{'True age':>8}{'Estimate':>10}  90% interval")
    for age, answer in examples:
        name = answer.source.rpartition("/")[2]
        interval = "none: unfamiliar" if answer.lower is None else f"{answer.lower:g} to {answer.upper:g}"
        print(f"  {name:<14}{age:>8g}{answer.age:>10.1f}  {interval}")


def print_places(folder: str, **places: str) -> None:
    print()
    for title, name in places.items():
        print(f"{title}: {storage.join(folder, name)}")


def _print_aligned(rows: list[list[str]]) -> None:
    rows = [[*map(printable, row)] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *cells in rows:
        print("  ".join(["", name.ljust(first), *map(str.rjust, cells, widths)]))


def _number(value: float | None, spec: str) -> str:
    return "-" if value is None else format(value, spec)


def _test_images(metrics: dict[str, Any]) -> str:
    return f"{metrics['n']:,} {'synthetic test' if metrics['synthetic'] else 'test'} images"
