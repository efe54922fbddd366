"""Countries' codes and their names in English."""

import re
import unicodedata
from functools import cache, lru_cache
from importlib.resources import files

# Where browsers, Google and Amplitude use another name than the time zone database does.
_OTHER_NAMES = {
    **{"United Kingdom": "GB", "South Korea": "KR", "Republic of Korea": "KR", "North Korea": "KP", "Czechia": "CZ"},
    **{"Türkiye": "TR", "Turkey": "TR", "Ivory Coast": "CI", "Congo - Kinshasa": "CD", "DR Congo": "CD"},
    **{"Congo - Brazzaville": "CG", "Myanmar": "MM", "Eswatini": "SZ", "Macao": "MO", "Timor-Leste": "TL"},
    **{"Cabo Verde": "CV", "Kosovo": "XK", "Samoa": "WS", "American Samoa": "AS", "U.S. Virgin Islands": "VI"},
    **{"British Virgin Islands": "VG", "St. Vincent & Grenadines": "VC", "Turks & Caicos Islands": "TC"},
    **{"Sint Maarten": "SX", "St. Martin": "MF", "Caribbean Netherlands": "BQ"},
    **{"Netherlands": "NL", "The Netherlands": "NL"},
    **{"Central African Republic": "CF", "Hong Kong SAR China": "HK", "Macao SAR China": "MO"},
    **{"Palestinian Territories": "PS", "French Southern Territories": "TF", "U.S. Outlying Islands": "UM"},
    **{"Pitcairn Islands": "PN", "Heard & McDonald Islands": "HM", "South Georgia & South Sandwich Islands": "GS"},
}


def code_of(name: str) -> str | None:
    return _codes().get(_key(name))


def name_of(code: str) -> str | None:
    return next((name for name, found in _names().items() if found == code), None)


def codes_containing(text: str) -> list[str]:
    """Of the countries that have the text in a name."""
    return sorted({code for key, code in _codes().items() if _key(text) and _key(text) in key})


@cache
def _names() -> dict[str, str]:
    lines = files("tzdata").joinpath("zoneinfo/iso3166.tab").read_text(encoding="utf-8").splitlines()
    return _OTHER_NAMES | {line[3:]: line[:2] for line in lines if not line.startswith("#")}


@cache
def _codes() -> dict[str, str]:
    return {_key(name): code for name, code in _names().items()}


@lru_cache(maxsize=1024)
def _key(name: str) -> str:
    return re.sub(r"\band\b|[^a-z]", "", unicodedata.normalize("NFKD", name).lower().replace("saint ", "st "))
