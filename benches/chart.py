"""Draws ratios as an SVG bar chart."""

from html import escape

BAR, GAP, LEFT, WIDTH, TOP = 11, 6, 250, 420, 62
COLOURS = ["#2a6fbb", "#d98324", "#3a8f5d"]


def draw(title: str, rows: dict[str, dict[str, float]]) -> str:
    """Each row has a label, and a bar for each peer that it has a ratio to."""
    peers = list(dict.fromkeys(peer for ratios in rows.values() for peer in ratios))
    colours = dict(zip(peers, COLOURS))
    scale = WIDTH / max(1.0, *(ratio for ratios in rows.values() for ratio in ratios.values()))
    parts = [f'<text x="10" y="22" font-size="13" font-weight="bold">{escape(title)}</text>']
    for index, peer in enumerate(peers):
        x = LEFT + 140 * index
        parts += [
            f'<rect x="{x}" y="35" width="{BAR}" height="{BAR}" fill="{colours[peer]}"/>',
            f'<text x="{x + BAR + 5}" y="45">{escape(peer)}</text>',
        ]
    y = TOP
    for label, ratios in rows.items():
        parts.append(f'<text x="{LEFT - 8}" y="{y + BAR * len(ratios) / 2 + 4}" text-anchor="end">{escape(label)}</text>')
        for peer, ratio in ratios.items():
            parts += [
                f'<rect x="{LEFT}" y="{y}" width="{ratio * scale:.1f}" height="{BAR - 1}" fill="{colours[peer]}"/>',
                f'<text x="{LEFT + max(ratio, 1) * scale + 5:.1f}" y="{y + BAR - 2}" font-size="10">{ratio:.2f}</text>',
            ]
            y += BAR
        y += GAP
    parts += [
        f'<path d="M{LEFT + scale:.1f} {TOP - 6}V{y}" stroke="black" stroke-dasharray="3"/>',
        f'<text x="{LEFT + scale:.1f}" y="{y + 14}" text-anchor="middle">equal speed</text>',
    ]
    size = f'width="{LEFT + WIDTH + 50}" height="{y + 24}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>"]) + "\n"
