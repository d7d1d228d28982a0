"""Every Python snippet in the README and the docs runs; a page's snippets share their names."""

import importlib.util
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def read_snippets(page):
    return re.findall(
        r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if read_snippets(page)
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets(page, run_python):
    if page.stem == "recipes" and not importlib.util.find_spec("pymc"):
        pytest.skip("the extra [recipes] is not installed")
    run_python("\n".join(read_snippets(page)), MPLBACKEND="agg", PYTHONWARNINGS="error")
