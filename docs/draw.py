"""Draws the manual's pictures: ``images/NAME.svg`` or ``.png`` is the variable NAME of its page's examples."""

import re
from pathlib import Path

DOCS = Path(__file__).parent

for page in (
    DOCS / "loss.md",
    DOCS / "mmi.md",
    DOCS / "transducers.md",
    DOCS / "supervision.md",
    DOCS / "spoken-forms.md",
    DOCS / "operations.md",
    DOCS / "k2.md",
    DOCS / "reliability.md",
):
    text = page.read_text(encoding="utf-8")
    names = {}
    drawn_part = text[: text.rindex("(images/")]  # later examples may need files
    exec("\n".join(re.findall(r"```python\n(.*?)```", drawn_part, re.DOTALL)), names)
    for name, ending in re.findall(r"\(images/(\w+)\.(svg|png)\)", text):
        path = DOCS / "images" / f"{name}.{ending}"
        if ending == "svg":
            path.write_bytes(names[name].draw(names.get("symbols")).pipe(format="svg"))
        else:
            names[name].savefig(path, dpi=60)
