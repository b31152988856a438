"""Converts plain text to ASCII LaTeX that needs no package, and estimates its printed width."""

import re
import unicodedata
from functools import cache

from tanbench.report.tables import strip_control_characters

#: In points. Tables use this size in every document class, so that their estimated widths hold.
FONT_SIZE = 8
CHARACTER_COMMAND = r"\tanbenchchar"
#: XeTeX and LuaTeX print the character from the document's font. pdfTeX prints its code point.
CHARACTER_COMMAND_DEFINITION = (
    rf"\providecommand{{{CHARACTER_COMMAND}}}[1]{{\ifdefined\Umathcode\char\string"
    r'"#1\relax\else[U+#1]\fi}'
)
_GREEK_NAMES = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi - pi rho varsigma sigma tau "
    "upsilon varphi chi psi omega"
)
#: Characters of which LaTeX's default font encoding has no glyph, or that TeX treats as markup.
_REPLACEMENTS = {
    **{character: "\\" + character for character in "&%$#_{}"},
    # A bracket or an asterisk at the start of a row would be an argument of the preceding `\\`.
    **{character: f"{{{character}}}" for character in "[]*"},
    **{
        character: rf"\{name}{{}}"
        for character, name in {
            "\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum", "<": "textless",
            ">": "textgreater", "|": "textbar", "ß": "ss", "æ": "ae", "Æ": "AE", "œ": "oe", "Œ": "OE",
            "ø": "o", "Ø": "O", "ł": "l", "Ł": "L", "\u0131": "i", "…": "dots", "\u2013": "textendash",
            "—": "textemdash", "\u2018": "textquoteleft", "\u2019": "textquoteright",
            "“": "textquotedblleft", "”": "textquotedblright",
        }.items()
    },
    **{
        character: rf"$\{name}$"
        for character, name in {
            **{chr(0x3B1 + index): name for index, name in enumerate(_GREEK_NAMES.split()) if name != "-"},
            "Γ": "Gamma", "Δ": "Delta", "Θ": "Theta", "Λ": "Lambda", "Ξ": "Xi", "Π": "Pi", "Σ": "Sigma",
            "Φ": "Phi", "Ψ": "Psi", "Ω": "Omega", "µ": "mu", "±": "pm", "→": "rightarrow", "\u00d7": "times",
            "≤": "leq", "≥": "geq", "†": "dagger",
        }.items()
    },
    '"': r"\texttt{\char34}",
    "\u00a0": "~",
}  # fmt: skip
#: The accent command for each combining character.
_ACCENTS = {
    "\u0300": "`", "\u0301": "'", "\u0302": "^", "\u0303": "~", "\u0304": "=", "\u0306": "u", "\u0307": ".",
    "\u0308": '"', "\u030a": "r", "\u030b": "H", "\u030c": "v", "\u0323": "d", "\u0327": "c",
}  # fmt: skip
#: In ems: upper bounds for Computer Modern at 8 pt, which is wider than Times.
_CHARACTER_WIDTHS = {
    character: width
    for characters, width in {
        "il.,:;!'`|[]": 0.3, "fj -": 0.36, "rstI()": 0.42, "cez": 0.48, "ago0123456789/*$?{}\\": 0.535,
        'bdhknpquvxyJS"': 0.59, "wBCEFLPTZ": 0.77, "m%#ß": 0.89, "MW—…→ÆŒ": 1.1,
    }.items()
    for character in characters
}  # fmt: skip
_DEFAULT_WIDTH = 0.84
#: Matches between two characters that TeX would join into a dash, a quote or an inverted mark.
_LIGATURE_PATTERN = re.compile(r"(?<=-)(?=-)|(?<=[!?`])(?=`)|(?<=')(?=')|(?<=,)(?=,)")


@cache
def _convert_character(character: str) -> tuple[str, float]:
    """Return the LaTeX for `character`, and its width in ems."""
    if character.isascii() or character in _REPLACEMENTS:
        return _REPLACEMENTS.get(character, character), _CHARACTER_WIDTHS.get(character, _DEFAULT_WIDTH)
    match list(unicodedata.normalize("NFD", character)):
        case [base, accent] if base.isascii() and base.isalpha() and accent in _ACCENTS:
            dotless_base = rf"\{base}" if base in "ij" and accent != "\u0323" else base
            return rf"\{_ACCENTS[accent]}{{{dotless_base}}}", _convert_character(base)[1]
    code_point = f"{ord(character):04X}"
    return rf"{CHARACTER_COMMAND}{{{code_point}}}", 2.3 + 0.8 * len(code_point)


def normalize_text(text: str) -> str:
    """Return `text` without control characters, and with each accent composed with its letter."""
    return unicodedata.normalize("NFC", strip_control_characters(text))


def escape_text(text: str) -> str:
    """Return LaTeX that prints `text` literally."""
    return "{}".join(
        "".join(_convert_character(character)[0] for character in fragment)
        for fragment in _LIGATURE_PATTERN.split(normalize_text(text))
    )


def measure_text(text: str) -> float:
    """Return an upper estimate of the width of `text` at `FONT_SIZE`, in points."""
    return FONT_SIZE * sum(_convert_character(character)[1] for character in normalize_text(text))
