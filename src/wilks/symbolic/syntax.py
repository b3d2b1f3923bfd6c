"""Parse a user's text to a Python syntax tree, allowing any name in backticks. Nothing is executed."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable

from wilks.errors import DataError

MAX_DEPTH = 100
"""Keeps the recursive parsers well within Python's recursion limit."""
MAX_DEPTH_MESSAGE = f"it is nested more than {MAX_DEPTH} deep"

_TOKEN_PATTERN = re.compile(
    r"""'[^']*'|"[^"]*"|`([^`]*)`"""
    # Names that need an alias: the keyword lambda, and non-ASCII ones, which Python would NFKC-normalize.
    r"|\b(lambda|_quoted_\w*|\w*[^\W\x00-\x7f]\w*)\b"
    r"|\b(?i:0[xob][\da-f_]+|\d[\d_]*\.?[\d_]*(?:e[+-]?[\d_]+)?j?)|\s+|[()#]"
)
_ESCAPE_PATTERN = re.compile(r"""(\\[\\'"abfnrtvxuUN0-3])|\\""")


def parse_syntax_tree(text: str, make_error: Callable[[str], DataError]) -> ast.expr:
    """Return the syntax tree of `text`, or raise `make_error(reason)`."""
    names: dict[str, str] = {}
    depth = 0

    def translate_token(token: re.Match[str]) -> str:
        nonlocal depth
        if token.lastindex:
            names[alias := f"_quoted_{len(names)}_"] = token[token.lastindex]
            return f" {alias} "
        if token[0] == "#":
            raise make_error("comments ('#') are not allowed")
        depth += (token[0] == "(") - (token[0] == ")")
        if depth > MAX_DEPTH:
            raise make_error(MAX_DEPTH_MESSAGE)
        # Python's parser warns about a keyword directly after a number, and about an invalid escape sequence.
        if token[0][0].isdigit():
            return token[0] + " "
        return " " if token[0].isspace() else _ESCAPE_PATTERN.sub(lambda match: match[1] or r"\\", token[0])

    source = _TOKEN_PATTERN.sub(translate_token, text).strip()
    try:
        tree = ast.parse(source, mode="eval").body
    except (RecursionError, MemoryError):
        raise make_error(MAX_DEPTH_MESSAGE) from None
    except (SyntaxError, ValueError) as error:
        raise make_error(f"it is not an expression ({getattr(error, 'msg', error)})") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = names.get(node.id, node.id)
        elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitXor):
            raise make_error("write a power with ** and not ^")
    return tree
