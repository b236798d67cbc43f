"""Horizontal bars in SVG, with a linear scale of its own for each panel."""

WIDTH, LABELS, LONGEST_BAR, ROW = 760, 250, 380, 22


def bar_chart(panels, unit):
    parts, y = [], 8
    for title, bars in panels.items():
        if not bars:
            continue
        y += ROW
        parts.append(f'<text x="12" y="{y}" font-weight="bold">{title}</text>')
        for n, (label, value) in enumerate(bars.items()):
            y += ROW
            length = max(round(LONGEST_BAR * value / max(bars.values())), 1)
            colour = "#9aa5b1" if n else "#2f6fb0"
            parts += [
                f'<text x="{LABELS - 8}" y="{y}" text-anchor="end">{label}</text>',
                f'<rect x="{LABELS}" y="{y - 13}" width="{length}" height="16" fill="{colour}"/>',
                f'<text x="{LABELS + length + 6}" y="{y}">{value:,.0f} {unit}</text>',
            ]
        y += 10
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 8}" '
            'font-family="sans-serif" font-size="13" fill="#222">',
            '<rect width="100%" height="100%" fill="#fff"/>',
            *parts,
            "</svg>\n",
        ]
    )
