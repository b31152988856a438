"""Short method names for display. Stored names, SQL views and exports keep the full name.

names = create_display_names(method.name for method in group.methods)
names["xgboost/none/source-auc"]  # "xgboost"
"""

import re
from collections import Counter
from collections.abc import Iterable

from tanbench.suite.studies import DEFAULT_ADAPTER, DEFAULT_SELECTOR

#: What the store appends to a merged method that has another method's name.
_VARIANT_SUFFIX = "~[0-9a-f]{6}"
#: A name with the default selector. `rest` is a strategy, a mapper, or a merged variant's suffix.
_DEFAULT_PARTS = re.compile(
    rf"(?P<classifier>[^/]+)(?:/{re.escape(DEFAULT_ADAPTER)}|(?P<adapter>/[^/]+))"
    rf"/{re.escape(DEFAULT_SELECTOR)}(?P<rest>/.+|{_VARIANT_SUFFIX})?",
    re.DOTALL,
)


def remove_variant_suffix(name: str) -> str:
    """Return the stored method `name` as its suite defines it, without the suffix of a merged variant."""
    return re.sub(rf"{_VARIANT_SUFFIX}\z", "", name)


def shorten_method_name(name: str) -> str:
    """Return `name` without its default selector, and then without its default adapter.

    The default adapter stays before another selector: `mlp/r3` would read as an adapter named `r3`.
    Use `create_display_names` wherever several methods are shown together.
    """
    match = _DEFAULT_PARTS.fullmatch(name)
    return "".join(filter(None, match.groups())) if match else name


def create_display_names(names: Iterable[str]) -> dict[str, str]:
    """Map each of the stored method `names` to a display name that is unique among them.

    A method keeps its stored name if its short name is another method's short or stored name.
    """
    short_names = {name: shorten_method_name(name) for name in names}
    counts = Counter([*short_names, *(short for name, short in short_names.items() if short != name)])
    return {name: short if counts[short] == 1 else name for name, short in short_names.items()}
