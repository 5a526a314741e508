"""Draws ratios as an SVG bar chart."""

from html import escape

ROW, LEFT, WIDTH, TOP = 22, 290, 380, 44


def draw(title: str, rows: list[tuple[str, float]]) -> str:
    scale = WIDTH / max(1.0, *(ratio for _, ratio in rows))
    bottom = TOP + ROW * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{LEFT + WIDTH + 60}" height="{bottom + 28}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="10" y="24" font-weight="bold">{escape(title)}</text>',
    ]
    for index, (label, ratio) in enumerate(rows):
        y, colour = TOP + ROW * index, "#2a6fbb" if ratio >= 1 else "#c8553d"
        parts += [
            f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{escape(label)}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{ratio * scale:.1f}" height="{ROW - 5}" fill="{colour}"/>',
            f'<text x="{LEFT + max(ratio, 1) * scale + 5:.1f}" y="{y + 13}">{ratio:.2f}</text>',
        ]
    parts += [
        f'<path d="M{LEFT + scale:.1f} {TOP - 4}V{bottom}" stroke="black" stroke-dasharray="3"/>',
        f'<text x="{LEFT + scale:.1f}" y="{bottom + 16}" text-anchor="middle">PyTorch</text>',
        "</svg>",
    ]
    return "\n".join(parts) + "\n"
