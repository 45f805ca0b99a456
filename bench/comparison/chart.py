"""Draws figures as panels of bars, each on a linear scale from zero."""

from collections.abc import Iterator, Sequence
from html import escape

from comparison.contenders import CONTENDERS
from comparison.results import Results
from comparison.targets import Figure

COLUMNS, PANEL_WIDTH, LABEL_WIDTH, BAR_WIDTH, LINE, MARGIN = 2, 420, 130, 220, 20, 16
COLOURS = {"cairn": "#0b6bcb", "floor": "#d0d7de"}
PEER_COLOUR = "#6e7781"


def rounded(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def panel(results: Results, figure: Figure, servers: Sequence[str]) -> Iterator[str]:
    values = {server: figure.of(results, server) for server in servers}
    shown = [server for server in servers if values[server] or results.errors(server, figure.workload)]
    title, better = escape(figure.label.replace("`", "")), "more" if figure.more_is_better else "less"
    yield f'<text y="12"><tspan font-weight="bold">{title}</tspan> ({better} is better)</text>'
    for row, server in enumerate(shown, 1):
        value, top = values[server], row * LINE + 2
        width = max(1, BAR_WIDTH * value / max(filter(None, values.values()))) if value else 0
        colour = COLOURS.get(server, PEER_COLOUR)
        yield f'<text y="{top + 12}">{escape(CONTENDERS[server].label)}</text>'
        yield f'<rect x="{LABEL_WIDTH}" y="{top}" width="{width:.1f}" height="15" fill="{colour}"/>'
        yield f'<text x="{LABEL_WIDTH + width + 5:.1f}" y="{top + 12}">{rounded(value) if value else "failed"}</text>'


def chart(results: Results, figures: Sequence[Figure], servers: Sequence[str]) -> str:
    panel_height = (len(servers) + 2) * LINE
    width, height = COLUMNS * PANEL_WIDTH + MARGIN, -(-len(figures) // COLUMNS) * panel_height + MARGIN
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        'font-family="system-ui, sans-serif" font-size="12" fill="#1f2328">',
        "<title>Cairn beside its peers and the in-process floor</title>",
        '<rect width="100%" height="100%" fill="#fff"/>',
    ]
    for index, figure in enumerate(figures):
        row, column = divmod(index, COLUMNS)
        lines.append(f'<g transform="translate({MARGIN + column * PANEL_WIDTH} {MARGIN + row * panel_height})">')
        lines += [*panel(results, figure, servers), "</g>"]
    return "\n".join([*lines, "</svg>\n"])
