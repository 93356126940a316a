"""Reading the manual as GitHub would."""

from functools import cache

from markdown_it import MarkdownIt
from mdit_py_plugins.anchors import anchors_plugin

PARSER = MarkdownIt().enable("table").use(anchors_plugin, max_level=6)


@cache
def tokens(page):
    """The page's blocks, each followed by what is inside it."""
    blocks = PARSER.parse(page.read_text())
    return [token for block in blocks for token in (block, *(block.children or ()))]


def anchors(page):
    return {token.attrs["id"] for token in tokens(page) if token.type == "heading_open"}


def links(page):
    addresses = (token.attrGet("href") or token.attrGet("src") for token in tokens(page))
    return list(filter(None, addresses))


def section(page, anchor):
    """The tokens from that heading to the next of its level."""
    found = tokens(page)
    [start] = (at for at, token in enumerate(found) if token.attrGet("id") == anchor)
    for end, token in enumerate(found[start + 1 :], start + 1):
        if token.type == "heading_open" and token.tag <= found[start].tag:
            return found[start:end]
    return found[start:]
