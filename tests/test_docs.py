import re
import runpy
from collections import Counter

from support import ROOT
from support.archive import write_archive


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    slugs = Counter(re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings)
    return {f"{slug}-{number}" if number else slug for slug, count in slugs.items() for number in range(count)}


def test_every_link_leads_to_a_file_and_a_heading():
    pages = [page for pattern in ("*.md", "docs/*.md", "examples/*/*.md") for page in ROOT.glob(pattern)]
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!\w+:)([^) ]+)\)", prose(page))]
    broken = []
    for page, link in links:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{page.relative_to(ROOT)}: {link}")
    assert links
    assert broken == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\(docs/(.*?\.md)\)", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert set(listed) == {page.name for page in ROOT.glob("docs/*.md")}


def test_the_readme_quotes_its_figures_from_the_pages_that_give_their_method():
    def figures(text):
        return set(re.findall(r"\d(?:[\d,.]*\d)?", text))

    quoted = figures((ROOT / "README.md").read_text().split("## Figures and limits")[1].split("\n## ")[0])
    assert quoted
    assert quoted - figures(prose(ROOT / "docs/benchmarks.md") + prose(ROOT / "docs/chaos.md")) == set()


def test_the_reference_is_current():
    made = runpy.run_path(str(ROOT / "docs/make_reference.py"))["page"]()
    assert (ROOT / "docs/reference.md").read_text() == made, "Run: .venv/bin/python docs/make_reference.py"


def test_the_sample_query_of_contributing_works(offline):
    code = re.search(r"# analytics/queries/titles.py\n(.*?)```", (ROOT / "CONTRIBUTING.md").read_text(), re.DOTALL)[1]
    exec(code, module := {"__package__": "clickstream.analytics.queries"})
    event = {"user_id": "ann", "event_type": "page_view", "site": "default", "timestamp": 1_760_000_000_000}
    write_archive(offline, [event | {"event_id": str(n), "title": title} for n, title in enumerate("abb")])
    assert module["titles"](offline, limit=1)["titles"] == [{"title": "b", "events": 2}]
