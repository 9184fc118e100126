"""Runs scripts as plain `python` does, but in this process, which has imported torch already."""

import runpy
import sys
import tempfile
import textwrap
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).with_name("scripts")))

TOP = """\
from toy import *
model = make_model()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
loader = DataLoader(make_samples(), batch_size=16)
"""


def run(text: str) -> dict[str, Any]:
    """Returns the script's variables."""
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "train.py")
        script.write_text(TOP + textwrap.dedent(text))
        return runpy.run_path(str(script), run_name="__main__")
