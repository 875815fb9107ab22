"""For the site: turn `math` blocks into MathML, which a browser renders without any script."""

import re

from latex2mathml.converter import convert

STYLE = "overflow: auto hidden; padding: 0.4em 0"


def on_page_markdown(markdown, **_):
    return re.sub(
        r"(?ms)^```math\n(.*?)^```$",
        lambda block: f'<div style="{STYLE}">{convert(block[1], display="block")}</div>',
        markdown,
    )
