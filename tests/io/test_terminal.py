"""What reaches the terminal, or cannot."""

import os
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from support import LDLAGE, cli, write

from ldlage import UserError, console
from ldlage.inference.estimates import Prediction
from ldlage.reports import plots

NAME, SPELLED = "caf\udce9\x1b[2J\x9b\r李", r"caf\udce9\x1b[2J\x9b\r李"


def test_messages_and_errors_spell_out_control_codes(capfd):
    console.info(NAME)
    assert capfd.readouterr().err == f"{SPELLED}\n" and str(UserError(NAME)) == SPELLED


def test_results_spell_out_control_codes(tmp_path):
    table = write(tmp_path, {"t.csv": "id,split\né\x1b[2j,train\né\x1b[2j,test\nb,test\n"}) / "t.csv"
    printed = cli("audit", table, status=1).stdout
    assert "\x1b" not in printed and r"é\x1b[2j" in printed.lower()


@pytest.mark.filterwarnings("error")
def test_a_plot_takes_any_file_name():
    answers = [Prediction(NAME, 30.0, None, 25, 35, np.full(101, 1 / 101))]
    assert plots.predictions(answers, 0.9, "png").startswith(b"\x89PNG")
    svg = plots.predictions(answers, 0.9, "svg")
    assert SPELLED in svg.decode() and ElementTree.fromstring(svg).tag.endswith("svg")


@pytest.mark.parametrize("cause", ["Broken pipe", "No space left on device"])
def test_output_that_cannot_be_written_gets_one_line(cause):
    if cause == "Broken pipe":
        reader, out = os.pipe()
        os.close(reader)
    elif os.path.exists("/dev/full"):
        out = os.open("/dev/full", os.O_WRONLY)
    else:
        pytest.skip("there is no /dev/full")
    result = subprocess.run([*LDLAGE, "--help"], stdout=out, stderr=subprocess.PIPE, text=True)
    os.close(out)
    assert (result.returncode, result.stderr) == (2, f"Error: Cannot write to standard output: {cause}.\n")
