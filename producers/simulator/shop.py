"""An imaginary shop and the ways that people move through it."""

from bisect import bisect
from collections.abc import Iterator, Mapping
from itertools import accumulate
from random import Random
from typing import Any, Generic, NamedTuple, TypeVar

from ...schemas.values import REVENUE_UNIT, properties_text

T = TypeVar("T")
Step = dict[str, Any]

HOME = "https://shop.example"


class Weighted(Generic[T]):
    def __init__(self, weights: Mapping[T, float]) -> None:
        self._values, self._sums = list(weights), list(accumulate(weights.values()))

    def pick(self, random: Random) -> T:
        return self._values[bisect(self._sums, random.random() * self._sums[-1])]


class Product(NamedTuple):
    sku: str
    name: str
    path: str
    cents: int


class Person(NamedTuple):
    anonymous_id: str
    account: str
    user_agent: str
    country: str
    is_bot: bool
    plan: str
    variant: str
    """Their side of the A/B test on the cart's page."""


_KINDS = ("mug", "lamp", "chair", "desk", "rug", "kettle", "blanket", "vase", "clock", "shelf", "pan", "towel")
_STYLES = ("oak", "linen", "copper", "slate", "walnut", "wool", "glass", "birch", "clay", "steel", "cork")


def _product(rank: int) -> Product:
    name = f"{_STYLES[rank % len(_STYLES)]} {_KINDS[rank % len(_KINDS)]}"
    path = f"/products/{name.replace(' ', '-')}-{1000 + rank}"
    return Product(f"SKU-{1000 + rank}", name.title(), path, 499 + rank * 3701 % 150 * 100)


_PRODUCTS = Weighted({_product(rank): 1 / (rank + 1) for rank in range(2000)})
_PAGES = Weighted(
    {("/", "Home"): 30, ("/sale", "Sale"): 8, ("/search?q=gift", "Search"): 6, ("/about", "About us"): 1}
    | {("/help/shipping", "Shipping"): 2, ("/help/returns", "Returns"): 1}
    | {(f"/category/{kind}", kind.title()): 12 / (rank + 1) for rank, kind in enumerate(_KINDS)}
    | {(f"/blog/living-with-{style}", f"Living with {style}"): 0.3 for style in _STYLES}
)
_ELEMENTS = Weighted({"nav-menu": 5, "search": 4, "product-photo": 8, "reviews-tab": 3, "newsletter": 1})
_ARRIVALS = Weighted(
    {
        (None, ""): 30,
        ("https://www.google.com/", ""): 30,
        ("https://www.bing.com/", ""): 3,
        ("https://duckduckgo.com/", ""): 2,
        ("https://chatgpt.com/", "utm_source=chatgpt.com"): 2,
        ("https://www.google.com/", "utm_source=google&utm_medium=cpc&utm_campaign=brand"): 6,
        ("https://www.google.com/", "utm_source=google&utm_medium=cpc&utm_campaign=winter_sale"): 4,
        ("https://l.instagram.com/", "utm_source=instagram&utm_medium=paid_social&utm_campaign=new_in"): 4,
        ("https://www.facebook.com/", ""): 4,
        ("https://www.reddit.com/", ""): 2,
        ("https://t.co/", ""): 1,
        (None, "utm_source=newsletter&utm_medium=email&utm_campaign=weekly"): 5,
        ("android-app://com.google.android.gm/", ""): 1,
    }
    | {(f"https://{style}-journal.example/best-gifts", ""): 0.4 for style in _STYLES}
)
_PLANS = Weighted({"free": 80, "plus": 15, "pro": 5})
_ADDS_TO_CART = {"free": 0.09, "plus": 0.2, "pro": 0.35}
_CAMPAIGN_EFFECTS = {"weekly": 1.8, "brand": 1.3, "winter_sale": 0.8, "new_in": 0.4}
_LEAVES_CART = {"control": 0.45, "free_shipping": 0.25}
_COUNTRIES = Weighted(
    {
        "US": 38,
        "GB": 11,
        "DE": 10,
        "FR": 7,
        "CA": 6,
        "IN": 6,
        "NL": 4,
        "AU": 4,
        "BR": 4,
        "JP": 3,
        "ES": 3,
        "SE": 2,
    }
)

_BLINK = "AppleWebKit/537.36 (KHTML, like Gecko) Chrome/{0}.0.0.0"
_WEBKIT = "AppleWebKit/605.1.15 (KHTML, like Gecko) Version/18.{1}"
_BROWSERS = Weighted(
    {
        f"Mozilla/5.0 {pattern.format(141 - age, 6 - age)}": share / (age + 1)
        for age in range(6)
        for pattern, share in {
            f"(Windows NT 10.0; Win64; x64) {_BLINK} Safari/537.36": 22,
            f"(Windows NT 10.0; Win64; x64) {_BLINK} Safari/537.36 Edg/{{0}}.0.0.0": 6,
            f"(Macintosh; Intel Mac OS X 10_15_7) {_BLINK} Safari/537.36": 8,
            f"(Linux; Android 10; K) {_BLINK} Mobile Safari/537.36": 25,
            f"(Linux; Android 10; K) {_BLINK} Safari/537.36": 1,
            f"(Macintosh; Intel Mac OS X 10_15_7) {_WEBKIT} Safari/605.1.15": 6,
            f"(iPhone; CPU iPhone OS 18_{{1}} like Mac OS X) {_WEBKIT} Mobile/15E148 Safari/604.1": 24,
            f"(iPad; CPU OS 18_{{1}} like Mac OS X) {_WEBKIT} Mobile/15E148 Safari/604.1": 3,
            "(Windows NT 10.0; Win64; x64; rv:{0}.0) Gecko/20100101 Firefox/{0}.0": 3,
            "(X11; Linux x86_64; rv:{0}.0) Gecko/20100101 Firefox/{0}.0": 2,
        }.items()
    }
)
_CRAWLERS = Weighted(
    {
        "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)": 5,
        "Mozilla/5.0 (compatible; bingbot/2.0; +http://www.bing.com/bingbot.htm)": 2,
        "Mozilla/5.0 (compatible; AhrefsBot/7.0; +http://ahrefs.com/robot/)": 1,
    }
)


def new_person(random: Random) -> Person:
    is_bot = random.random() < 0.02
    agent = (_CRAWLERS if is_bot else _BROWSERS).pick(random)
    token = f"{random.getrandbits(64):016x}"
    country, plan, variant = _COUNTRIES.pick(random), _PLANS.pick(random), random.choice(list(_LEAVES_CART))
    return Person(f"anon-{token}", f"user-{token[:12]}", agent, country, is_bot, plan, variant)


def visit(person: Person, random: Random) -> Iterator[Step]:
    """One visit's events, each with the fields that differ from step to step."""
    referrer, campaign = (None, "") if person.is_bot else _ARRIVALS.pick(random)
    here: Step = {"user_id": person.anonymous_id, "url": referrer}

    def view(path: str, title: str) -> Step:
        here.update(referrer=here["url"], url=HOME + path, title=title)
        return here | {"event_type": "page_view"}

    def act(kind: str, element: str | None, **properties: Any) -> Step:
        return here | {"event_type": kind, "element": element, "properties": properties_text(properties)}

    cart: list[tuple[Product, int]] = []
    stay, adds = 0.62, _ADDS_TO_CART[person.plan] * _CAMPAIGN_EFFECTS.get(campaign.rpartition("=")[2], 1)
    while True:
        product = _PRODUCTS.pick(random) if random.random() < 0.55 else None
        path, title = (product.path, product.name) if product else _PAGES.pick(random)
        yield view(f"{path}{'&' if '?' in path else '?'}{campaign}" if campaign else path, title)
        if random.random() > stay:
            break
        campaign, stay = "", 0.8
        if person.is_bot:
            continue
        if random.random() < 0.35:
            yield act("click", _ELEMENTS.pick(random))
        if product and random.random() < adds:
            cart.append((product, quantity := random.choice((1, 1, 1, 2, 3))))
            yield act("cart.add", "add-to-cart", sku=product.sku, quantity=quantity, price=product.cents / 100)
    if not cart or random.random() < 0.35:
        return
    yield view("/cart", "Your cart") | {"properties": properties_text({"variant": person.variant})}
    if random.random() < _LEAVES_CART[person.variant]:
        return
    yield view("/sign-in", "Sign in")
    here["user_id"] = person.account
    yield act("identify", None, plan=person.plan)
    yield view("/checkout", "Checkout")
    if random.random() < 0.3:
        return
    cents = sum(product.cents * quantity for product, quantity in cart)
    products = [{"sku": each.sku, "name": each.name, "price": each.cents / 100, "quantity": n} for each, n in cart]
    order = act("purchase", "pay", order_id=f"order-{random.getrandbits(40):010x}", items=len(cart), products=products)
    yield order | {"revenue": cents * REVENUE_UNIT // 100, "currency": "USD"}
    yield view("/thank-you", "Thank you")
