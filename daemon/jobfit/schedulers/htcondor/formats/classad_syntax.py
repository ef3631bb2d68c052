"""ClassAd expressions as trees. HTCondor's files must be read also where its bindings are absent."""

import re
from functools import lru_cache
from typing import Any

# ("value", v), ("name", n), ("select", record, n), ("call", n, *arguments), ("list", *items),
# ("record", {n: tree}), or an operator and its operands. Names are in lower case.
Tree = tuple[Any, ...]

_MAX_EXPRESSION_LENGTH = 20_000
_TOKEN = re.compile(
    r"""\s*(?:(?P<real>(?:[0-9]+\.[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?|[0-9]+e[-+]?[0-9]+)
    |(?P<integer>[0-9]{1,19})|(?P<name>[a-z_][a-z0-9_]*)|"(?P<text>(?:[^"\\]|\\.)*)"
    |(?P<mark>=\?=|=!=|[=!<>]=|&&|\|\||\?:|[-+*/%<>!?:(){}\[\],;.=]))""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL | re.ASCII,
)
_WORDS = {"true": True, "false": False, "undefined": None}
_SPELLINGS = {"is": "=?=", "isnt": "=!="}
_LOOSEST_FIRST = ("||", "&&", "== != =?= =!=", "< <= > >=", "+ -", "* / %")
_BINDING = {mark: level for level, marks in enumerate(_LOOSEST_FIRST) for mark in marks.split()}


@lru_cache(maxsize=512)
def parse(text: str) -> Tree:
    """Raises ValueError."""
    if len(text) > _MAX_EXPRESSION_LENGTH:
        raise ValueError(f"it is over {_MAX_EXPRESSION_LENGTH:,} characters long")
    parser = _Parser(text.rstrip())
    try:
        tree = parser.expression()
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    parser.expect("")
    return tree


def literal(value: object) -> str:
    """As ClassAd text. HTCondor's two syntaxes escape differently, so text loses what would need it."""
    if isinstance(value, dict):
        fields = (f"{name} = {literal(each)}" for name, each in value.items() if each is not None)
        return f"[ {'; '.join(fields)} ]"
    if isinstance(value, str):
        return '"' + "".join(c if c.isprintable() and c not in '"\\' else "'" for c in value) + '"'
    return str(value).lower()


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._at = 0
        self._kind = self._token = ""
        self._advance()

    def expression(self) -> Tree:
        tree = self._binary(0)
        if self._take("?"):
            chosen = self.expression()
            self.expect(":")
            return ("call", "ifthenelse", tree, chosen, self.expression())
        return tree

    def expect(self, mark: str) -> None:
        if not self._take(mark):
            raise ValueError(f"{self._token[:20]!r} is out of place" if self._token else "it ends early")

    def _binary(self, level: int) -> Tree:
        tree = self._unary()
        while self._kind == "mark" and _BINDING.get(self._token, -1) >= level:
            mark = self._advance()
            tree = (mark, tree, self._binary(_BINDING[mark] + 1))
        return tree

    def _unary(self) -> Tree:
        if self._take("!"):
            return ("!", self._unary())
        if self._kind == "mark" and self._token in ("-", "+"):
            return (self._advance(), ("value", 0), self._unary())
        tree = self._primary()
        while True:
            if self._take("."):
                name = self._name()
                tree = ("name", name) if tree == ("name", "my") else ("select", tree, name)
            elif self._take("["):
                tree = ("index", tree, self.expression())
                self.expect("]")
            elif self._take("?:"):  # It binds more tightly than any other operator.
                return ("?:", tree, self._unary())
            else:
                return tree

    def _primary(self) -> Tree:
        kind = self._kind
        if kind in ("integer", "real"):
            return ("value", (int if kind == "integer" else float)(self._advance()))
        if kind == "text":
            return ("value", re.sub(r'\\(["\\])', r"\1", self._advance()))
        if self._take("("):
            tree = self.expression()
            self.expect(")")
            return tree
        if self._take("{"):
            return ("list", *self._items("}"))
        if self._take("["):
            return ("record", self._fields())
        name = self._name()
        if self._take("("):
            return ("call", name, *self._items(")"))
        return ("value", _WORDS[name]) if name in _WORDS else ("name", name)

    def _items(self, closing: str) -> list[Tree]:
        items: list[Tree] = []
        while not self._take(closing):
            if items:
                self.expect(",")
            items.append(self.expression())
        return items

    def _fields(self) -> dict[str, Tree]:
        fields = {}
        while not self._take("]"):
            name = self._name()
            self.expect("=")
            fields[name] = self.expression()
            self._take(";")
        return fields

    def _name(self) -> str:
        if self._kind != "name":
            self.expect("a name")
        return self._advance().lower()

    def _take(self, mark: str) -> bool:
        found = self._kind == "mark" and self._token == mark
        if found:
            self._advance()
        return found

    def _advance(self) -> str:
        """Gives the token that it leaves."""
        left = self._token
        if self._at == len(self._text):
            self._kind, self._token = "mark", ""
            return left
        match = _TOKEN.match(self._text, self._at)
        if match is None or match.lastgroup is None:
            raise ValueError(f"{self._text[self._at : self._at + 20].strip()!r} cannot be read")
        self._kind, self._token, self._at = match.lastgroup, match[match.lastgroup], match.end()
        if self._kind == "name" and self._token.lower() in _SPELLINGS:
            self._kind, self._token = "mark", _SPELLINGS[self._token.lower()]
        return left
