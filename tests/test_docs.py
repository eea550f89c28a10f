"""The manual is true of the code."""

import re
from pathlib import Path

from command_lines import parse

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
