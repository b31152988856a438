"""Reads generated pages without a browser."""

import html
import re


def read_page_text(site, pattern):
    (path,) = site.glob(pattern)
    source = path.read_text(encoding="utf-8").replace("<wbr>", "")
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", source)).split())
