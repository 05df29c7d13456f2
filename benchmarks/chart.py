"""Draws the SVG bar chart that compares this project's overhead with that of other profilers."""

from html import escape

WIDTH, LABELS, ROW = 720, 230, 20


def bars(groups: dict[str, dict[str, float]]) -> str:
    """`groups` maps a title to each tool's time, as a multiple of the time with no tool.

    Each group of bars has its own scale.
    """
    shapes, y = [], 8
    for title, multiples in groups.items():
        y += ROW + 6
        shapes.append(f'<text x="12" y="{y - 6}" font-weight="bold">{escape(title)}</text>')
        scale = (WIDTH - LABELS - 60) / max(multiples.values())
        for name, multiple in sorted(multiples.items(), key=lambda item: item[1]):
            colour, width = "#2463cf" if name.startswith("itt-") else "#a9b4c6", scale * multiple
            shapes += [
                f'<text x="{LABELS - 8}" y="{y + 13}" text-anchor="end">{escape(name)}</text>',
                f'<rect x="{LABELS}" y="{y + 2}" width="{width:.0f}" height="15" fill="{colour}"/>',
                f'<text x="{LABELS + width + 6:.0f}" y="{y + 13}">{multiple:.2f}&#215;</text>',
            ]
            y += ROW
    size = f'width="{WIDTH}" height="{y + 12}"'
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([opening, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])
