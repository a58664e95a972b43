"""The manual's code runs, its links lead somewhere, and it names all that is public."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path.read_text() for path in sorted((ROOT / "docs").glob("*.md"))}
CODE = {name: re.findall(r"```python\n(.*?)```", text, re.DOTALL) for name, text in PAGES.items()}


@pytest.mark.parametrize("name", [name for name in CODE if CODE[name] and name != "likelihoods.md"])
@pytest.mark.long_with("zoo.md")
def test_a_pages_code_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = "\n".join(CODE[name])
    pytest.importorskip("pyro" if "import torch" in script else "numpyro")
    exec(compile(script, name, "exec"), {"__name__": "docs"})


def test_the_family_on_its_page_is_the_one_in_the_source():
    assert (
        CODE["likelihoods.md"][0]
        in (ROOT / "minibatch_mcmc/targets/predictors/families.py").read_text()
    )


@pytest.mark.quick
def test_links_lead_to_files_and_headings():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in headings]


def test_the_reference_names_all_that_is_public(host):
    for name in (*host.ext.__all__, *host.ext.zoo.__all__):
        assert f"`{name}" in PAGES["api.md"]
