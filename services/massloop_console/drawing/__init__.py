"""Charts, graphs and timelines, as SVG that the style sheet colours."""
