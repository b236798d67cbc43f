"""What Django's template engine and Jinja2 share, so that both render the same templates alike.

The templates use only `extends`, `block`, `include`, `if`, `for`, `{{ a.b }}` and `{{ "text"|tr
}}`. They are given finished strings, because the two engines treat numbers, times and methods
differently.
"""

import html
import re
from pathlib import Path

from ..base.language import tr

FOLDER = Path(__file__).parent / "templates"


def as_html(text: str) -> str:
    """Translate a text and escape it as HTML. This is the template filter `tr`.

    HTML in a translation is shown as text, but `backticks` become a `<code>` element.
    """
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", html.escape(tr(str(text))))
