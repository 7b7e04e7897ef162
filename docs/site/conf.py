"""The Sphinx configuration of `make docs`.

The source directory is the repository root, so relative links between pages work both here and on GitHub.
"""

import re
import shutil
from pathlib import Path
from typing import Any

from docutils.nodes import Element
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.util.logging import getLogger

import gpuforest

SITE_DIRECTORY = Path(__file__).parent

project = "gpuforest"
release = gpuforest.__version__
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx_copybutton"]

root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/*.md", "docs/api/**"]
exclude_patterns = [".*", "build", "docs/site"]
templates_path = [str(SITE_DIRECTORY / "templates")]  # autosummary would resolve a relative path from the root.
default_role = "literal"
myst_heading_anchors = 3
smartquotes = False  # Docstrings quote string values, which must stay valid Python.

autosummary_ignore_module_all = False
autosummary_imported_members = True  # The top-level module only re-exports.
autodoc_typehints = "none"  # The docstrings give the types.
numpydoc_show_class_members = False  # The class template lists them.

html_theme = "furo"
html_title = f"{project} {release}"
html_static_path = ["static"]
html_css_files = ["custom.css"]
html_copy_source = False
html_show_copyright = False
copybutton_exclude = ".linenos, .gp, .go"


def append_toctree(app: Sphinx, docname: str, source: list[str]) -> None:
    """Add the navigation to the README, where GitHub would display it as code."""
    if docname == root_doc:
        source[0] += "\n" + (SITE_DIRECTORY / "toctree.md").read_text()


def escape_attributes_in_shapes(*args: Any) -> None:
    """reStructuredText would read the fitted attribute in `of shape (n_estimators_,)` as a link."""
    lines = args[-1]
    lines[:] = [re.sub(r"_(?=[,)])", r"\\_", line) if " of shape (" in line else line for line in lines]


def unlink_sklearn_labels(_: Sphinx, __: BuildEnvironment, reference: Element, text: Element) -> Element | None:
    """The inherited `score` docstrings link into scikit-learn's manual, which an offline build cannot resolve."""
    return text if reference["reftarget"] in ("accuracy_score", "r2_score") else None


def check_api_is_complete(_: Sphinx, environment: BuildEnvironment) -> None:
    """autosummary silently skips a lazily imported name that it fails to find."""
    for name in gpuforest.__all__:
        if f"gpuforest.{name}" not in environment.domains.python_domain.objects:
            getLogger(__name__).warning("gpuforest.%s is missing from the API reference.", name)


def write_index_page(app: Sphinx, error: Exception | None) -> None:
    if error is None and app.builder.name == "html":
        shutil.copyfile(app.outdir / f"{root_doc}.html", app.outdir / "index.html")


def setup(app: Sphinx) -> None:
    app.connect("source-read", append_toctree)
    app.connect("autodoc-process-docstring", escape_attributes_in_shapes)
    app.connect("missing-reference", unlink_sklearn_labels)
    app.connect("env-check-consistency", check_api_is_complete)
    app.connect("build-finished", write_index_page)
