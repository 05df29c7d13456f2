"""Formats text for people: escapes a target's names, fits them to columns, and writes sizes."""

_ELLIPSIS = "..."


def decode(raw: bytes) -> str:
    """Reads UTF-8, and shows any other byte as an escape such as \\xff."""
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
    """How many columns of a terminal some printable text takes."""
    if text.isascii():
        return len(text)
    # Imported only when needed: loading it takes more work than starting Python does.
    import wcwidth

    return int(wcwidth.wcswidth(printable(text)))


def fit(text: str, width: int) -> str:
    """Makes text printable, and at most `width` columns wide.

    It cuts out the middle, because names often differ only at their start or only at their end.
    """
    text = printable(text)
    fitted, kept = text, width - len(_ELLIPSIS)
    while columns(fitted) > width and kept >= 0:
        ending = min(kept, len(text)) // 3
        fitted = text[: min(kept, len(text)) - ending] + _ELLIPSIS + text[len(text) - ending :]
        kept -= 1
    return fitted


def pad(text: str, width: int) -> str:
    """Makes text printable, and exactly `width` columns wide."""
    text = fit(text, width)
    return text + " " * (width - columns(text))


def counted(number: int, noun: str, plural: str = "") -> str:
    """A number with its noun: "1 site", "2,000 sites"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def size(number: float) -> str:
    """A number of bytes, such as "512 B" or "1.5 MiB"."""
    for unit in ("B", "KiB", "MiB", "GiB", "TiB", "PiB"):
        if number < 1024:
            return f"{number:.{0 if unit == 'B' else 1}f} {unit}"
        number /= 1024
    return f"{number:.1f} EiB"


def signed_size(number: float) -> str:
    return ("-" if number < 0 else "+" * (number > 0)) + size(abs(number))


def age(seconds: float) -> str:
    """A rough length of time, such as "90s" or "3h"."""
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f}{unit}"
    return f"{max(seconds, 0):.0f}s"


def table(rows: list[list[str]], alignments: str) -> list[str]:
    """Lines up rows of printable cells. `alignments` has "<" (left) or ">" for each column."""
    widths = [max(map(columns, column)) for column in zip(*rows, strict=True)]

    def aligned(cell: str, width: int, alignment: str) -> str:
        filling = " " * (width - columns(cell))
        return cell + filling if alignment == "<" else filling + cell

    return ["  ".join(map(aligned, row, widths, alignments)).rstrip() for row in rows]
