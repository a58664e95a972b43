"""A public docstring is written once, with `$names` for shared passages and for a host's examples."""

import inspect
import re
import textwrap
from collections.abc import Mapping


def filled(docstring: str | None, passages: Mapping[str, str]) -> str:
    """A passage keeps the indentation of the line that names it, and may name others."""

    def passage(name: re.Match[str]) -> str:
        indentation, start, own = name[1], name[2], textwrap.dedent(passages[name[3]]).strip()
        return indentation + start + own.replace("\n", "\n" + indentation)

    text = docstring or ""
    while "$" in text:
        text = re.sub(r"^( *)(.*?)\$(\w+)", passage, text, flags=re.MULTILINE)
    return text


def documented[Public](passages: Mapping[str, str], public: Public) -> Public:
    """Fill in its docstring. A class with none takes that of its first base."""
    public.__doc__ = filled(inspect.getdoc(public), passages)
    return public
