"""Takes the parameters, template arguments and return type out of a function's name."""

import functools
import re

# What may follow a list of parameters. The last is a suffix of the symbol, as in `f() (.resume)`.
_QUALIFIERS = re.compile(r"(?<=\))(?: (?:const|volatile|restrict|noexcept|&&?))+| \(\.[\w.$]+\)$")
# The parts of a name whose brackets and blanks enclose or separate nothing. Those after a dot are
# Java's constructors and Go's receivers. In `operator<<char>`, the operator is `<`.
_WHOLE = (
    r"\(anonymous namespace\)|\.<\w+>|\.\(\*?\w+\)|^<|->"
    r"|\boperator(?:\(\)|<=>|<<=|<<(?=[<( ]|$)|>>=?|->\*?|[<>]=?| [^(<]+)(?: (?=<))?"
)
_TOKEN = re.compile(rf"{_WHOLE}|[^-(<>)o .]+|.", re.DOTALL)


@functools.lru_cache(maxsize=1 << 14)
def short_function(function: str) -> str:
    """The name with only its scopes, as in `shop::Basket::fill`. The whole can fill a screen."""
    if "(" not in function and "<" not in function:
        return function
    name = _QUALIFIERS.sub("", function)
    kept: list[str] = []
    angles = parentheses = 0
    for token in _TOKEN.findall(name):
        if token == "(" and kept:
            parentheses += 1
        elif parentheses:  # in which < and > may be comparisons
            parentheses -= token == ")"
        elif token == "<" and kept:
            angles += 1
        elif angles:
            angles -= token == ">"
        else:
            kept.append(token)
    if name.endswith(")") and " " in kept:
        kept = kept[len(kept) - kept[::-1].index(" ") :]
    return "".join(kept).replace("::::", "::").rstrip(": ") or function
