"""Sphinx configuration for `make docs`."""

from importlib.metadata import version as get_version

project = html_title = "gen2emu"
release = get_version(project)
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False

default_role = "code"  # docstrings write `name` as Markdown does
myst_heading_anchors = 4
autodoc_default_options = {"members": True, "member-order": "bysource"}
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
autodoc_preserve_defaults = True
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"
suppress_warnings = ["misc.highlighting_failure"]  # examples abbreviate their output with …
