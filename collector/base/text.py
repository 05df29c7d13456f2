"""Keeps a target's text harmless, and within its column."""

import unicodedata

_ELLIPSIS = "..."


def decode(raw: bytes) -> str:
    return raw.decode("utf-8", "backslashreplace")


def printable(text: str, keep: str = "") -> str:
    """Spells out control, direction and other invisible characters, except those in `keep`."""
    if text.isprintable():
        return text
    return "".join(
        character
        if character.isprintable() or character in keep
        else character.encode("unicode_escape").decode()
        for character in text
    )


def columns(text: str) -> int:
    return len(text) + sum(unicodedata.east_asian_width(character) in "WF" for character in text)


def fit(text: str, width: int) -> str:
    """Printable text of at most `width` columns. The middle goes: both ends tell names apart."""
    text = printable(text)
    fitted, kept = text, width - len(_ELLIPSIS)
    while columns(fitted) > width and kept >= 0:
        ending = min(kept, len(text)) // 3
        fitted = text[: min(kept, len(text)) - ending] + _ELLIPSIS + text[len(text) - ending :]
        kept -= 1
    return fitted


def pad(text: str, width: int) -> str:
    text = fit(text, width)
    return text + " " * (width - columns(text))


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def size(number: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB", "PiB"):
        if number < 1024:
            return f"{number:.{0 if unit == 'B' else 1}f} {unit}"
        number /= 1024
    return f"{number:.1f} EiB"


def signed_size(number: float) -> str:
    return ("-" if number < 0 else "+" * (number > 0)) + size(abs(number))


def age(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f}{unit}"
    return f"{max(seconds, 0):.0f}s"


def table(rows: list[list[str]], alignments: str) -> list[str]:
    """`alignments` has a < or a > for each column. The cells must be printable."""
    widths = [max(map(columns, column)) for column in zip(*rows, strict=True)]

    def aligned(cell: str, width: int, alignment: str) -> str:
        filling = " " * (width - columns(cell))
        return cell + filling if alignment == "<" else filling + cell

    return ["  ".join(map(aligned, row, widths, alignments)).rstrip() for row in rows]
