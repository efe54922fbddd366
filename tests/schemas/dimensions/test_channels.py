import tomllib
from collections import Counter
from importlib.resources import files

import pytest

from clickstream.common import Settings
from clickstream.common.errors import ClickstreamError
from clickstream.common.settings import load_settings
from clickstream.common.settings.counting import CHANNELS

SHOP = "https://shop.example/"


def each(table):
    return [(entry, channel) for channel, entries in table.items() for entry in entries.split()]


REFERRERS = {
    "Organic Search": """google.com WWW.Google.co.uk:443 www.google.com.br images.google.de cn.bing.com
        search.yahoo.co.jp uk.search.yahoo.com r.search.yahoo.com m.search.naver.com yandex.com.tr go.mail.ru
        suche.web.de com.google.android.googlequicksearchbox""",
    "Organic Social": "t.co lm.facebook.com www.tumblr.com de.pinterest.com m.blog.naver.com org.telegram.messenger",
    "Organic Video": "m.youtube.com www.twitch.tv com.google.android.youtube",
    "Organic Shopping": "www.amazon.co.jp www.idealo.de shopping.google.com",
    "AI": "chatgpt.com gemini.google.com www.perplexity.ai",
    "Email": """mail.google.com com.google.android.gm mail.naver.com us-mg5.mail.yahoo.com e.mail.ru deref-gmx.net
        mail01.orange.fr email.t-online.de webmail.college.example outlook.live.com""",
    "Paid Other": "ad.doubleclick.net paid.outbrain.com",
    "Affiliates": "www.awin1.com",
    "Referral": """calendar.google.com accounts.google.de a-new-service.google.com finance.yahoo.com aws.amazon.com
        google.evil.example notgoogle.com mailbag.blog.example mail.example""",
}
# As source/medium/campaign.
TAGS = {
    "Direct": "(direct)/(none)/(direct)",
    "Cross-network": "google/cpc/Cross-Network",
    "Paid Shopping": "amazon/cpc google/cpc/shopping_feed facebook/paid/eshop",
    "Paid Search": "Bing/PPC google/cpc/workshop google_ads adwords/cpc bing-ads Google+Ads x1/paid_search",
    "Paid Social": "ig/paid fb/cpc Facebook/cpm m.facebook.com/retargeting fb_ads meta/paid-social an/paid_social",
    "Paid Video": "youtube/cpv yt_ads",
    "Display": "network/display network/cpm google/banner google_ads/display criteo/display gdn",
    "Paid Other": "network/cpc /paid taboola chatgpt.com/cpc",
    "Organic Shopping": "etsy/referral letter/email/shop",
    "Organic Social": "ig threads forum/social forum/social+media facebook/referral https:%2F%2Fwww.reddit.com%2F",
    "Organic Video": "youtube/social_post partner/product-video",
    "Organic Search": "google finder/organic",
    "AI": "chatgpt.com perplexity/referral",
    "Referral": "/referral partner/app partner/link",
    "Email": "letter/email e_mail /E-Mail newsletter letter/newsletter klaviyo/campaign mail.google.com/referral",
    "Affiliates": "/affiliate newsletter/affiliate partner/affiliates",
    "Audio": "podcast/audio",
    "SMS": "/sms sms klaviyo/sms",
    "Mobile Push Notifications": "app/web_push app/mobile app/notifications firebase",
    "Unassigned": "poster/qr partner //spring partner/google chat",
}


@pytest.mark.parametrize(("host", "channel"), each(REFERRERS))
def test_channel_of_a_referrer(dimensions, host, channel):
    assert dimensions("channel", url=SHOP, referrer=f"https://{host}/") == (channel,)


@pytest.mark.parametrize(("tags", "channel"), each(TAGS))
def test_channel_of_tags(dimensions, tags, channel):
    query = "&".join(map("utm_{}={}".format, ("source", "medium", "campaign"), tags.split("/")))
    assert dimensions("channel", url=f"{SHOP}?{query}") == (channel,)


@pytest.mark.parametrize(
    ("ending", "referrer", "channel"),
    [
        ("", None, "Direct"),
        ("?utm_source=&gclid=", None, "Direct"),
        ("#/x?utm_medium=email", None, "Email"),
        ("#!/x?utm_medium=email", None, "Email"),
        ("?utm_medium=email;jsessionid=A1", None, "Email"),
        ("?utm_medium=email", "www.google.com", "Email"),
        ("?utm_medium=cpc", "www.google.com", "Paid Search"),
        ("?utm_source=network&utm_medium=cpc", "www.google.com", "Paid Other"),
        ("?utm_source=partner", "partner.example", "Referral"),
        ("?utm_campaign=spring", "t.co", "Organic Social"),
        ("?gclid=1", None, "Paid Search"),
        ("?gclid=1&utm_source=google&utm_medium=cpc", "www.youtube.com", "Paid Video"),
        ("?gclid=1", "1a.safeframe.googlesyndication.com", "Display"),
        ("?gclid=1", "www.googleadservices.com", "Paid Search"),
        ("?gclid=1&utm_medium=display", None, "Display"),
        ("?gclid=1&utm_campaign=shopping", None, "Paid Shopping"),
        ("?msclkid=1", "duckduckgo.com", "Paid Search"),
        ("?gclid=1&dclid=1", None, "Display"),
        ("?ttclid=1", None, "Paid Social"),
        ("?ScCid=1", None, "Paid Social"),
        ("?fbclid=1", None, "Organic Social"),
        ("?fbclid=1", "l.facebook.com", "Organic Social"),
        ("?fbclid=1&utm_medium=email", None, "Email"),
        ("?irclickid=1", "blog.example", "Affiliates"),
    ],
)
def test_tags_go_before_click_ids_and_the_referrer(dimensions, ending, referrer, channel):
    assert dimensions("channel", url=SHOP + ending, referrer=referrer) == (channel,)


@pytest.mark.parametrize(
    ("own", "origin", "is_referrer"),
    [
        ("shop.example", "www.shop.example", False),
        ("shop.example", "blog.shop.example", False),
        ("eu.store.shop.example", "shop.example", False),
        ("www.shop.co.uk", "help.shop.co.uk", False),
        ("localhost", "localhost", False),
        ("shop.example", "eu.pay.example", False),
        ("shop.example", "notpay.example", True),
        ("shop.example", "myshop.example", True),
        ("shop.co.uk", "other.co.uk", True),
        ("ann.github.io", "bob.github.io", True),
        ("ann.myshopify.com", "bob.myshopify.com", True),
        ("192.0.2.1", "198.51.2.1", True),
    ],
)
def test_a_sites_own_hosts_and_ignored_ones_are_no_referrer(dimensions, own, origin, is_referrer):
    event = {"url": f"https://{own}:8443/", "referrer": f"https://{origin}/a"}
    found = dimensions("referrer", "channel", settings={"ignored_referrers": ["pay.example"]}, **event)
    assert found == ((origin, "Referral") if is_referrer else ("(none)", "Direct"))


def test_users_own_sources_go_before_ours(dimensions, tmp_path):
    (file := tmp_path / "own.toml").write_text(
        '[channels]\nForum.example = "organic social"\n"medium.com" = "Referral"\n"Tea Club" = "Affiliates"'
    )
    settings = {"channels": load_settings(file).channels}
    for ending, referrer, channel in [
        ("", "eu.forum.example", "Organic Social"),
        ("?utm_source=forum.example&utm_medium=cpc", None, "Paid Social"),
        ("", "medium.com", "Referral"),
        ("?utm_source=tea+club", None, "Affiliates"),
        ("", "t.co", "Organic Social"),
    ]:
        assert dimensions("channel", url=SHOP + ending, referrer=referrer, settings=settings) == (channel,)


@pytest.mark.parametrize("channel", CHANNELS)
def test_a_source_can_be_given_any_channel(dimensions, channel):
    settings = {"channels": {"partner": channel, "partner.example": channel}}
    assert dimensions("channel", url=SHOP + "?utm_source=partner", settings=settings) == (channel,)
    assert dimensions("channel", url=SHOP, referrer="partner.example", settings=settings) == (channel,)


@pytest.mark.parametrize(
    ("channels", "message"),
    [
        ({"forum.example": "Organic Socail"}, "Did you mean 'Organic Social'"),
        ({"Email": ["post.example"]}, "one channel for each source"),
        ({"https://forum.example/": "Email"}, "a host such as forum.example"),
        ({"*.forum.example": "Email"}, "a host such as forum.example"),
    ],
)
def test_a_mistaken_source_is_refused(channels, message):
    with pytest.raises(ClickstreamError, match=message):
        Settings().replace(channels=channels)


@pytest.mark.slow
def test_each_listed_source_has_one_channel_that_is_reached(dimensions):
    tables = tomllib.loads(files("clickstream.schemas.dimensions").joinpath("sources.toml").read_text())
    for name, table in tables.items():
        assert table.keys() <= set(CHANNELS)
        assert [entry for entry, times in Counter(entry for entry, _ in each(table)).items() if times > 1] == []
        for entry, channel in each(table):
            source = entry.replace("*.", "some.").replace(".*", ".co.uk")
            query = f"{entry}=1" if name == "click_ids" else f"utm_source={source}"
            assert (entry, *dimensions("channel", url=f"{SHOP}?{query}")) == (entry, channel)
