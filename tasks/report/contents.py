"""A page's table of contents, derived from its headings so that no template has to list them."""

import re

from markupsafe import Markup


def prepend_contents(html: Markup) -> Markup:
    """Return `html` with an id on each `<h2>`, after a `<nav>` that links to them."""
    links: list[str] = []

    def add_anchor(match: re.Match[str]) -> str:
        attributes, title = match.groups()
        existing_id = re.search(r'\bid="([^"]+)"', attributes)
        anchor = existing_id[1] if existing_id else f"section-{len(links) + 1}"
        links.append(f'<li><a href="#{anchor}">{title.strip()}</a></li>')
        return match[0] if existing_id else f'<h2 id="{anchor}"{attributes}>{title}'

    body = re.sub(r"<h2([^>]*)>([^<]*)", add_anchor, html)
    return Markup(f"<nav><h2>Contents</h2><ol>{''.join(links)}</ol></nav>{body}")
