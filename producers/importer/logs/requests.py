"""From a log's requests to page views, whichever server wrote them."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import polars as pl

from ..table import BadRow, Block, Column, Row, Rows, SkippedRow, Table
from ..visitors import Visitors
from .addresses import ANY_ADDRESS, is_internal, without_addresses

_KINDS = {
    "code": "css js mjs cjs map wasm swf webmanifest appcache",
    "data": "json jsonl ndjson geojson xml xsl txt rss atom opml csv tsv yaml yml sql sqlite parquet ics vcf gpx kml "
    "kmz torrent sig asc pem crt sha256 md5 bak",
    "images": "png apng jpg jpeg jfif gif svg svgz ico cur webp avif jxl heic heif bmp xbm tif tiff psd eps "
    "indd dng cr2 nef",
    "models": "glb gltf usdz stl dwg dxf obj fbx stp 3mf",
    "fonts": "woff woff2 ttf ttc otf eot",
    "sound": "mp3 m4a m4b aac flac ogg oga opus wav wma aif aiff mid midi weba",
    "video": "mp4 m4v mpg mpeg webm mov avi mkv wmv flv ogv 3gp m3u m3u8 mpd m4s ts vtt srt",
    "documents": "pdf doc docx docm dotx xls xlsx xlsm xlsb ppt pptx pps ppsx odt ods odp odg rtf key ps epub mobi "
    "azw azw3 djvu fb2 cbz cbr xps xltx potx pptm numbers",
    "archives": "zip gz tgz bz2 tbz2 xz txz zst lz4 br tar 7z rar cab iso img ova vmdk",
    "programs": "exe msi msix appx dll bin dmg pkg deb rpm appimage flatpak snap apk aab ipa jar war whl gem nupkg "
    "crx xpi vsix sh ps1 bat",
}
_FILE_ENDINGS = frozenset(" ".join(_KINDS.values()).split())
_PATH = re.compile(r"(?:https?://[^/?#]*)?([^?#;]*)")
# Servers label many a page as plain text, and write a word such as `empty` where they have no type.
_NO_PAGE_TYPE = re.compile(r"(?!text/html|application/xhtml|text/plain)\w+/", re.IGNORECASE)
_DEFAULT_PORT = re.compile(r"^(https?://[^/?#]*):(?:80|443)(?=[/?#]|$)")
_ESCAPE = re.compile(r'((?:\\x[0-9a-fA-F]{2})+)|\\u([0-9a-fA-F]{4})|\\(["\\/bfnrtv])')
_CONTROLS = dict(zip("bfnrtv", "\b\f\n\r\t\v", strict=True))
_LOCAL_TIME = re.compile(r"\[?(\d\d)/(\w{3})/(\d{4}):(\d\d:\d\d:\d\d(?:\.\d+)?) ([+-]\d{4})\]?")
MONTHS = {
    name: f"{number:02}" for number, name in enumerate(re.findall("...", "JanFebMarAprMayJunJulAugSepOctNovDec"), 1)
}
VIEW_COLUMNS: tuple[str, ...] = ("visitor", "timestamp", "url", "referrer", "user_agent", "method", "status", "bytes")
_NO_GET = SkippedRow("not a GET request")
_NO_SUCCESS = SkippedRow("an error or a redirect")
_NO_PAGE = SkippedRow("an asset or a download")
NO_REQUEST = SkippedRow("no visitor's request")


class Request(NamedTuple):
    """Its text is as the log has it. What the log lacks is empty."""

    address: str
    """The visitor's, which is the forwarded one if there is one."""
    time: str
    method: str
    host: str
    target: str
    status: str
    bytes: str
    referrer: str
    agent: str
    undo_escapes: Callable[[str], str] = str
    content_type: str = ""
    more: dict[str, Any] | None = None
    """Further cells for its row."""
    record: dict[str, Any] | None = None
    """What its id is made from where its user is a column, as for any other row of a table."""


Requests = Iterator[tuple[int, str | None, Request] | BadRow | SkippedRow]
"""Each with the number and the text of its line."""


class RequestBlock(NamedTuple):
    """A stretch of a log, less what is no page view."""

    requests: pl.DataFrame
    """Those that are printable ASCII with no escapes: `Request`'s first nine fields, with the `line` and its `text`."""
    others: list[tuple[int, str | None, Request] | BadRow]
    skipped: Counter[str]


def page_views(
    name: str,
    requests: Callable[[], Requests],
    visitors: Visitors,
    all_requests: bool,
    more: Sequence[Column] = (),
    has_status: bool = True,
    request_blocks: Callable[[], Iterator[RequestBlock]] | None = None,
) -> Table:
    doubts: list[str] = []

    def rows() -> Rows:
        seen = _Seen()
        for found in requests():
            if type(found) is not tuple:
                yield found  # pyright: ignore[reportReturnType]
                continue
            line, text, request = found
            row = (
                None if all_requests else skipped(request.method, request.target, request.status, request.content_type)
            )
            yield row or view(line, text, request, seen)
        doubts[:] = seen.doubts(has_status)

    def view(line: int, text: str | None, request: Request, seen: _Seen) -> Row:
        seen.add(1, [request.address], request.agent not in ("", "-"))
        return Row(line, text, *cells_of(request, visitors))

    def blocks() -> Iterator[Block]:
        seen = _Seen()
        for found, others, skips in request_blocks() if request_blocks else ():
            needs_mending = found.select(_needs_mending()).to_series()
            mended = found.filter(needs_mending).select("line", "text", *Request._fields[:9]).iter_rows()
            others = [*others, *((line, text, Request(*fields)) for line, text, *fields in mended)]
            singles = [row if isinstance(row, BadRow) else view(row[0], row[1], row[2], seen) for row in others]
            found = found.filter(~needs_mending)
            seen.add(len(found), found["address"].unique().head(11), not found["agent"].is_in(["", "-"]).all())
            singles.sort(key=lambda row: row.line)
            yield Block(_cells_of_all(found, visitors), found["line"], found["text"], singles, skips)
        doubts[:] = seen.doubts(has_status)

    return Table(
        name, [*((column,) for column in VIEW_COLUMNS), *more], rows, blocks if request_blocks else None, doubts
    )


class _Seen:
    """What a log's page views show of the log as a whole."""

    def __init__(self) -> None:
        self._addresses: set[str] = set()
        self._count, self._has_agents = 0, False

    def add(self, count: int, addresses: Iterable[str], has_agents: bool) -> None:
        self._count += count
        self._has_agents |= has_agents
        if len(self._addresses) <= 10:
            self._addresses.update(addresses)

    def doubts(self, has_status: bool) -> Iterator[str]:
        count, addresses = self._count, self._addresses
        if count > len(addresses) and len(addresses) <= 10 and all(not at or is_internal(at) for at in addresses):
            yield (
                "Its visitors have private addresses, or none. Behind a proxy, that makes too few visitors: have the "
                "server log X-Forwarded-For, and name its place with --log-format."
            )
        if count and not has_status:
            yield "It has no status, so errors and redirects count as page views."
        if count and not self._has_agents:
            yield "It has no user agents, so bots count as visitors, and an address as only one."


def skipped(method: str, target: str, status: str, content_type: str = "") -> SkippedRow | None:
    """Why a request is no page view, if it is none."""
    if method != "GET":
        return _NO_GET
    if not (status.startswith("2") or status == "304"):
        return _NO_SUCCESS
    _, dot, ending = _PATH.match(target)[1].rpartition(".")  # pyright: ignore[reportOptionalSubscript]
    if (dot and ending.lower() in _FILE_ENDINGS) or (content_type and _NO_PAGE_TYPE.match(content_type)):
        return _NO_PAGE
    return None


def skip_reasons() -> pl.Expr:
    """`skipped` for a column of requests, whose targets are paths in ASCII."""
    status, endings = pl.col("status"), "|".join(sorted(_FILE_ENDINGS))
    return (
        pl.when(pl.col("method") != "GET")
        .then(pl.lit(_NO_GET.reason))
        .when(~status.str.starts_with("2") & (status != "304"))
        .then(pl.lit(_NO_SUCCESS.reason))
        .when(pl.col("target").str.contains(rf"^[^?#;]*\.(?i-u:{endings})(?:[?#;]|$)"))
        .then(pl.lit(_NO_PAGE.reason))
    )


def cells_of(request: Request, visitors: Visitors) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """The row's cells and, if they differ, those that the log wrote. Ids are made from the latter."""
    address, time, method, host, target, status, size, referrer, agent = [
        "" if value == "-" else value for value in request[:9]
    ]
    url = f"https://{host}{target}" if host and target.startswith("/") else target
    visitor = visitors.id(address, agent)
    written = dict(zip(VIEW_COLUMNS, (visitor, time, url, referrer, agent, method, status, size), strict=True))
    undo, page = request.undo_escapes, url
    if host == "_" or "," in host or (host.count(":") > 1 and host[0] != "["):  # Any host, a list, or bare IPv6.
        page = target
    elif ":80" in page or ":443" in page:
        page = _DEFAULT_PORT.sub(r"\1", page)
    meant = (*without_addresses(undo(page), undo(referrer), address), undo(agent))
    if meant == (url, referrer, agent) and not request.more:
        return written, None
    return (request.more or {}) | written | dict(zip(VIEW_COLUMNS[2:5], meant, strict=True)), request.record or written


def _needs_mending() -> pl.Expr:
    """Whether `cells_of` may give other cells than the log wrote."""
    host, address = pl.col("host"), pl.col("address")
    urls = pl.concat_str(host, "target", pl.lit(" "), "referrer")
    return (
        host.str.contains("^_$|[,:]")
        | urls.str.contains(ANY_ADDRESS)
        | (urls.str.contains(address, literal=True) & (address != "-"))
    )


def _cells_of_all(requests: pl.DataFrame, visitors: Visitors) -> pl.DataFrame:
    """`cells_of` for requests that need no mending."""
    given = requests.select(pl.col(Request._fields[:9]).replace("-", ""))
    host, target = pl.col("host"), pl.col("target")
    pairs = given.select(pl.concat_str("address", "agent", separator="\x00")).to_series()
    distinct = pairs.unique()
    return given.with_columns(
        visitor=pairs.replace_strict(
            distinct, pl.Series(map(visitors.id, distinct.to_list()), dtype=pl.String), return_dtype=pl.String
        ),
        timestamp="time",
        url=pl.when(host != "").then("https://" + host + target).otherwise(target),
        user_agent="agent",
    ).select(VIEW_COLUMNS)


def split_request(line: str) -> tuple[str, str]:
    """The method and the target of `GET / HTTP/1.1`."""
    method, _, target = line.rsplit(" HTTP/", 1)[0].partition(" ")
    return method, target


@lru_cache(maxsize=256)
def iso_time(text: str) -> str:
    """From the common log format's. Any other stays as it is."""
    found = _LOCAL_TIME.fullmatch(text)
    if not found or found[2] not in MONTHS:
        return text
    day, month, year, clock, zone = found.groups()
    return f"{year}-{MONTHS[month]}-{day}T{clock}{zone}"


def undo_backslashes(text: str) -> str:
    r"""Apache's and nginx's escapes: `\"`, `\xC3\xA9`, and JSON's."""
    return _ESCAPE.sub(_unescaped, text) if "\\" in text else text


def _unescaped(escape: re.Match[str]) -> str:
    data, code, character = escape.groups()
    if not data:
        return chr(int(code, 16)) if code else _CONTROLS.get(character, character)
    raw = bytes.fromhex(data.replace("\\x", ""))
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode("latin-1")
