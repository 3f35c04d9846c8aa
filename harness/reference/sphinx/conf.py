"""Sphinx's settings for `make site`."""

project = html_title = "torch-pitfalls"
extensions = ["myst_parser"]
myst_heading_anchors = 3
smartquotes = False  # it would turn the two hyphens of a flag into a dash
html_theme = "furo"
html_copy_source = html_show_copyright = html_use_index = False
