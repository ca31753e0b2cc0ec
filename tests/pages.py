"""Reads the page of a report."""

import html
import re


def blocks(page, attribute):
    return [html.unescape(text) for text in re.findall(f"<pre {attribute}>(.*?)</pre>", page, re.DOTALL)]


def cells_after(page, first):
    """The rest of the table row that starts with this cell."""
    row = re.search(f"<tr><td>{re.escape(first)}</td>(.*?)</tr>", page)
    return re.findall("<td>(.*?)</td>", row[1])
