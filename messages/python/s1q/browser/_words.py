import re
import unicodedata

# Chinese, Japanese and Thai have no spaces, so each of their characters counts as a word.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_ACCENT = re.compile("[\u0300-\u036f]")
_WORD = re.compile(rf"[{_UNSPACED}]|\d+|[^\W\d_{_UNSPACED}]+")
QUOTED = re.compile(r'"([^"]+)"|“([^”]+)”|„([^“]+)“|«\s*([^»]+?)\s*»|「([^」]+)」|(?<!\w)[\'‘](.+?)[\'’](?!\w)')


def words(text: str) -> list[str]:
    """Without case, accents or a number's leading zeros."""
    plain = _ACCENT.sub("", unicodedata.normalize("NFKD", text.casefold()))
    return [word.lstrip("0") or "0" for word in _WORD.findall(plain)]


def clip(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1].rstrip() + "…"
