"""What Django's templates and Jinja2 both need, to render the one set of templates alike.

The templates keep to `extends`, `block`, `include`, `if`, `for`, `{{ a.b }}` and `{{ "text"|tr }}`.
They get finished strings, since each engine has its own way with numbers, times and methods.
"""

import html
import re
from pathlib import Path

from ..base.language import tr

FOLDER = Path(__file__).parent / "templates"


def as_html(text: str) -> str:
    """The filter `tr`. A translation is never taken for HTML, but `backticks` mark code."""
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", html.escape(tr(str(text))))
