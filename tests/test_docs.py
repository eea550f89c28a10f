"""The manual is true of the code."""

import re
from pathlib import Path

import pandas as pd
import pytest
from command_lines import parse, run

from ldlage import UserError
from ldlage.config import Settings

ROOT = Path(__file__).parents[1]


def test_every_command_in_the_manual_parses():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    lines = [
        line
        for page in pages
        for line in re.findall(
            r"^((?:ldlage|ray) [a-z][^#\n]*)", "".join(page.read_text().split("```")[1::2]), re.MULTILINE
        )
    ]
    examples = [line for line in lines if not re.search(r"\[(--|KEY)", line)]  # the others are synopses
    assert len(examples) > 20
    for line in examples:
        made = parse(line.partition(" > ")[0].rstrip("& "))
        assert {
            word.partition("=")[0] for word in made.get("settings") or () if re.match(r"\w+\.", word)
        } <= Settings().flat(Settings.model_fields).keys()


@pytest.mark.slow
def test_the_page_from_an_idea_to_the_table_runs(ray_session, tmp_path, monkeypatch, capsys):
    """Runs it as it is written, but on small images and for one epoch."""
    page = (ROOT / "docs/your-method.md").read_text()
    (source,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    (code := tmp_path / "mine.py").write_text(source)
    monkeypatch.chdir(tmp_path)
    quicker = {"prepare": "data.size=[32,32]", "compare": "train.epochs=1 tune.parallel=1"}
    for line in (lines := re.findall(r"^ldlage .*", page, re.MULTILINE)):
        run(f"{line} {quicker.get(line.split()[1], '')}")

    table, said = pd.read_csv("bench/table.csv", index_col="method"), capsys.readouterr()
    assert len(source.splitlines()) <= 20 and "Running 9 of 16 experiments" in said.err
    assert table["runs"].to_dict() == {"mine:bands": 5, "compact": 5, "svr-linear": 1, "corn": 5}
    assert table.loc["mine:bands", "parameters"] < table.loc["compact", "parameters"] / 20
    assert "mine:bands " in Path("bench/table.tex").read_text() and "00000600.png" in said.out
    code.write_text(source.replace("ReLU", "GELU"))
    with pytest.raises(UserError, match=r"mine_bands holds mine:bands with other settings: mine.py has changed"):
        run(f"{lines[2]} {quicker['compare']}")
