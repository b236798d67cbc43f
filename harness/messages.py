"""Collects the texts that can be translated. Run it to bring each `.po` file up to date."""

import ast
import re

from babel.messages import Catalog, pofile

from .processes import ROOT

PACKAGE = ROOT / "celery_webhook_batch"
_IN_A_TEMPLATE = re.compile(r"""{{ (?:"([^"]+)"|'([^']+)')\|tr }}""")
#: How many of each function's first arguments are texts.
_FUNCTIONS = {"tr": 1, "tr_later": 1, "tr_count": 2}


def texts():
    """Each is a string, or a pair of a singular and a plural."""
    for file in sorted(PACKAGE.rglob("*.py")):
        calls = (one for one in ast.walk(ast.parse(file.read_text())) if isinstance(one, ast.Call))
        for call in sorted(calls, key=lambda one: one.lineno):
            given = call.args[: _FUNCTIONS.get(getattr(call.func, "id", ""), 0)]
            if given and all(isinstance(one, ast.Constant) for one in given):
                yield tuple(one.value for one in given) if given[1:] else given[0].value
    for file in sorted((PACKAGE / "web").rglob("*.html")):
        yield from map("".join, _IN_A_TEMPLATE.findall(file.read_text()))


def read(file):
    with file.open("rb") as lines:
        return pofile.read_po(lines)


def main():
    for file in (PACKAGE / "locale").glob("*.po"):
        old = read(file)
        new = Catalog(old.locale, header_comment=old.header_comment, fuzzy=False)
        for text in dict.fromkeys(texts()):
            blank = "" if isinstance(text, str) else ("",) * old.num_plurals
            new.add(text, old[text].string if text in old and old[text].id == text else blank)
        with file.open("wb") as out:
            out.write(f'{old.header_comment}\nmsgid ""\nmsgstr ""\n'.encode())
            for name, value in old.mime_headers:
                if name in ("Language", "Plural-Forms", "Content-Type"):
                    out.write(f'"{name}: {value}\\n"\n'.encode())
            out.write(b"\n")
            pofile.write_po(out, new, width=100, omit_header=True)


if __name__ == "__main__":
    main()
