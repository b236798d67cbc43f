"""The headline figures as horizontal bars in SVG, with a linear scale of its own for each panel."""

from .medians import NUMBER, value_of

WIDTH, LABELS, LONGEST_BAR, ROW = 760, 250, 360, 22
_TASKS = "Rows and a task, by hand"
#: For each bar, the label of a row in the reports, and the column that has its figure.
_LIVE = "The caller publishes flat out: delivered a second"
PANELS = {
    "Stored endpoints: live traffic to 3,000 tenants, at 100 ms": {
        "publish": (_LIVE, 1),
        _TASKS: (_LIVE, 2),
        "PgQueuer with aiohttp": (_LIVE, 3),
    },
    "Stored endpoints: a waiting burst for 3,000 tenants, at 100 ms": {
        "publish": ("`publish`", 1),
        _TASKS: ("Rows and a task, on two workers of 40 threads", 1),
    },
    "Stored endpoints: draining a backlog for ten": {
        "publish": ("Draining ten endpoints, a second", 1),
        _TASKS: ("Draining ten endpoints, a second", 2),
    },
    "Endpoints in the settings: one event for each of 3,000, which answer at once": {
        "buffer_event": ("The same with instant endpoints", 1),
        "Tasks on 64 threads": ("The same with instant endpoints", 3),
    },
    "Endpoints in the settings: draining a backlog for ten": {
        "buffer_event": ("Draining a backlog of ten apps", 1),
        "celery-batches": ("Draining a backlog of ten apps", 4),
    },
}


def chart_of(report):
    cells = (line.strip("|").split("|") for line in report.splitlines() if line.startswith("| "))
    rows = {row[0].strip(): row for row in cells}
    panels = {
        title: {
            name: value_of(NUMBER.search(rows[label][column])[0])
            for name, (label, column) in bars.items()
            if label in rows
        }
        for title, bars in PANELS.items()
    }
    return bar_chart(panels, "deliveries/s")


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
