import calib_fast

project, release = "calib_fast", calib_fast.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
html_theme, html_show_copyright = "furo", False
autodoc_default_options = {
    "members": True,
    "inherited-members": True,
    "special-members": "__call__",
}
autodoc_typehints, autodoc_member_order = "none", "bysource"
napoleon_use_ivar = True
