"""The manual's links lead somewhere, and what it repeats is the same in both places."""

import re

from markdown_it import MarkdownIt

from tests.support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def links(page):
    """The file and the anchor of each link within the repository."""
    for inline in (child for token in tokens(page) for child in token.children or ()):
        target = inline.attrGet("href") or inline.attrGet("src")
        if target and "://" not in target:
            path, _, anchor = target.partition("#")
            yield ((page.parent / path).resolve() if path else page), anchor


def anchors(page):
    parsed = tokens(page)
    headings = [parsed[n + 1].content for n, token in enumerate(parsed) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    headings = {page: anchors(page) for page in PAGES}
    broken = [
        f"{page.relative_to(ROOT)}: {file.name}#{anchor}"
        for page in PAGES
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in headings[file])
    ]
    assert broken == []


def test_every_page_can_be_reached_from_the_readme():
    reached, unread = set(), [PAGES[0]]
    while unread:
        reached.add(page := unread.pop())
        unread += {file for file, _ in links(page) if file in PAGES} - reached
    assert reached == set(PAGES)


def test_the_readmes_table_of_agents_is_part_of_the_tested_one():
    def rows(page):
        return set(re.search(r"^\| in a terminal .*?\n\n", page.read_text(), re.M | re.S)[0].splitlines())

    assert rows(ROOT / "README.md") <= rows(ROOT / "docs/agents.md")
