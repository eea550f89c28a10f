"""Results, on standard output."""

from typing import Any

from ldlage import storage
from ldlage.models.estimates import Prediction


def print_metrics(metrics: dict[str, Any]) -> None:
    raw = "raw_" if metrics["coverage"] is None else ""
    print(f"\nOn {metrics['n']:,} {'synthetic ' * metrics['synthetic']}test images:")
    promise = f"{metrics['level'] * 100:g}%"
    covered = f"In raw {promise} range" if raw else f"In {promise} interval"
    print(f"  {'Age':<6}{'Images':>8}{'MAE':>7}{'CS(5)':>8}{covered:>18}{'Width':>7}")
    for name, group in {**metrics["by_age"], "All": metrics}.items():
        accuracy = f"{group['n']:>8,}{group['mae']:>7.2f}{group['cs5']:>8.1%}"
        print(f"  {name:<6}{accuracy}{group[raw + 'coverage']:>18.1%}{group[raw + 'width']:>7.1f}")
    if metrics["synthetic"]:
        print(f"  The best possible MAE on synthetic walkers is {metrics['best_possible_mae']:.2f}, on average.")


def print_examples(examples: list[tuple[float, Prediction]]) -> None:
    print(f"\nA few synthetic test subjects:\n  {'Image':<14}{'True age':>8}{'Estimate':>10}  90% interval")
    for age, answer in examples:
        name = answer.source.rpartition("/")[2]
        print(f"  {name:<14}{age:>8g}{answer.age:>10.1f}  {answer.lower:g} to {answer.upper:g}")


def print_places(folder: str, **places: str) -> None:
    print()
    for title, name in places.items():
        print(f"{title}: {storage.join(folder, name)}")
