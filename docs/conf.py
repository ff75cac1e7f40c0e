"""Sphinx's configuration. `make docs` builds the site from the repository's top folder.

The pages are plain Markdown, so that they also read well in the repository. What only Sphinx understands, the
navigation and the API's directives, is added to them here as they are read.
"""

import inspect
import re
import sys
from pathlib import Path
from textwrap import indent
from typing import Any

from pydantic import BaseModel
from sphinx.application import Sphinx

import crl_lab

sys.path.insert(0, str(Path(__file__).parents[1] / "experiments" / "tools"))
from docs_reference import API_MARKER, constant_description, public_objects

project = "crl-jax"
release = crl_lab.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

root_doc = "docs/index"
include_patterns = ["docs/**", "CHANGELOG.md", "checkpoints/README.md"]
exclude_patterns = [".*", "runs", "site"]
myst_heading_anchors = 4
smartquotes = False

default_role = "code"
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
napoleon_use_ivar = True
add_module_names = False
python_use_unqualified_type_names = True
python_maximum_signature_line_length = 90
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"crl-jax {release}"
html_show_copyright = False
html_copy_source = False
html_static_path = ["static"]
html_css_files = ["manual.css"]


def _navigation(index: str) -> str:
    """Return a table of contents for each section of the index, with the pages that its table links to."""
    contents = ""
    for title, section in re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", index, re.MULTILINE):
        pages = "\n".join(re.findall(r"^\| \[.*?\]\((.*?)\.md\)", section, re.MULTILINE))
        contents += f"\n```{{toctree}}\n:hidden:\n:caption: {title}\n\n{pages}\n```\n" if pages else ""
    return contents


def _directive(path: str, found: Any) -> str:
    """Return the reStructuredText that documents one public name."""
    module, _, name = path.rpartition(".")
    if inspect.ismodule(found):
        return f".. automodule:: {path}"
    if inspect.isroutine(found):
        return f".. autofunction:: {path}"
    if not inspect.isclass(found):
        return f".. py:data:: {name}\n   :module: {module}\n\n{indent(constant_description(path), '   ')}"
    if not issubclass(found, BaseModel):
        return f".. autoclass:: {path}\n   :members:"
    # The reference of options has the fields.
    fields = ", ".join(["model_config", *found.model_fields])
    return f".. autoclass:: {path}()\n   :members:\n   :exclude-members: {fields}"


def _api(marker: re.Match[str]) -> str:
    directives = [_directive(path, found) for path, found in public_objects(marker[1]).items()]
    return "```{eval-rst}\n" + "\n\n".join(directives) + "\n```"


def _add_directives(app: Sphinx, name: str, source: list[str]) -> None:
    source[0] = API_MARKER.sub(_api, source[0]) + (_navigation(source[0]) if name == root_doc else "")


def _is_generated(app: Sphinx, what: str, name: str, member: Any, skip: bool, options: Any) -> bool | None:
    """Leave out the members that named tuples and Flax's dataclasses add."""
    return (inspect.getdoc(member) or "").startswith(("Alias for field", "Returns a new object")) or None


def setup(app: Sphinx) -> None:
    """Connect the functions above to Sphinx's events."""
    app.connect("source-read", _add_directives)
    app.connect("autodoc-skip-member", _is_generated)
