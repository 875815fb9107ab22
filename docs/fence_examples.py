"""For the API reference: show a docstring's examples as code."""

import re

import griffe


class FenceExamples(griffe.Extension):
    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = re.sub(
                r"(?ms)^>>>.*", "```pycon\n\\g<0>\n```", obj.docstring.value
            )
