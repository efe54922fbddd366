"""The raw and warehouse exports of other analytics tools. All write their times in UTC."""

from typing import Any

from ....schemas.dimensions.countries import code_of
from . import events, payments
from .clients import user_agent
from .layout import EventLayout, Given, Made, Paid, under
from .pages import AD_IDS, TAGS, url


def _country_code(given: Given) -> Any:
    """So that an import's countries are the collector's. A name that is not known stays as it is."""
    name = given["country"]
    return None if name in (None, "(not set)") else code_of(str(name)) or name


def _tags(prefixes: str, names: str) -> dict[str, str]:
    return {tag: under(prefixes, name) for tag, name in zip(TAGS, names.split(), strict=True)}


def _own_tags(prefixes: str) -> dict[str, str]:
    return {tag: under(prefixes, tag) for tag in (*TAGS, *AD_IDS)}


_PARAMS = "event_params.|param_|"
_GA4_EVENT = "event_name|event_type|event|name"
_COLLECTED = "collected_traffic_source."
GA4 = EventLayout(
    name="ga4",
    title="Google Analytics 4",
    marks=["user_pseudo_id"],
    fields={
        "eventType": _GA4_EVENT,
        "userId": "user_id",
        "anonymousId": "user_pseudo_id",
        "timestamp": "event_timestamp|timestamp",
        "url": Made(
            url,
            {
                "url": under(_PARAMS, "page_location"),
                "screen": under(_PARAMS, "firebase_screen|firebase_screen_class"),
            },
            # `traffic_source` is the user's first, and says nothing of this visit.
            _tags(f"{_COLLECTED}manual_", "source medium campaign_name term content")
            | {"gclid": f"{_COLLECTED}gclid", "referrer": under(_PARAMS, "page_referrer")},
        ),
        "referrer": under(_PARAMS, "page_referrer"),
        "title": under(_PARAMS, "page_title"),
        "userAgent": Made(
            user_agent,
            {"device": "device.category", "os": "device.operating_system", "browser": "device.web_info.browser"},
            {"agent": under(_PARAMS, "user_agent")},
        ),
        "country": Made(_country_code, {"country": "country_code|geo.country|country"}),
        "version": "app_info.version",
        "properties": "event_params",
    },
    payment=Paid(
        payments.ga4,
        {
            "purchase": under("ecommerce.|", "purchase_revenue"),
            "purchase_usd": under("ecommerce.|", "purchase_revenue_in_usd"),
            "refund": under("ecommerce.|", "refund_value"),
            "refund_usd": under("ecommerce.|", "refund_value_in_usd"),
            "value": under(_PARAMS, "value"),
            "value_usd": "event_value_in_usd",
        },
        {"event": _GA4_EVENT, "currency": under(_PARAMS, "currency"), "revenue": "revenue"}
        | {"order": under(f"ecommerce.|{_PARAMS}", "transaction_id")},
    ),
    types={"screen_view": "page_view"},
)

_OWN = "properties.$|$|"
POSTHOG = EventLayout(
    name="posthog",
    title="PostHog",
    marks=[
        "distinct_id + event + timestamp + uuid|elements_chain|properties.$lib|properties.$current_url",
        "distinct_id + timestamp + event is $pageview|event is $screen|event is $autocapture",
    ],
    fields={
        "eventType": "event",
        "userId": "distinct_id",
        "anonymousId": Made(
            events.posthog_browser,
            {"browser": under(_OWN, "anon_distinct_id|device_id")},
            {"is_identified": under(_OWN, "is_identified")},
        ),
        "timestamp": "timestamp",
        "url": Made(
            url,
            {
                "url": under(_OWN, "current_url"),
                "path": under(_OWN, "pathname"),
                "screen": under(_OWN, "screen_name"),
            },
            _own_tags("properties.|") | {"host": under(_OWN, "host")},
        ),
        "referrer": Made(events.referrer, {"referrer": under(_OWN, "referrer")}),
        "title": "properties.title|properties.$title",
        "userAgent": Made(
            user_agent,
            {
                "agent": under(_OWN, "raw_user_agent|user_agent"),
                "device": under(_OWN, "device_type"),
                "os": under(_OWN, "os|os_name"),
                "browser": under(_OWN, "browser"),
            },
        ),
        "country": under(_OWN, "geoip_country_code"),
        "revenue": "revenue|properties.revenue",
        "currency": "currency|properties.currency",
    },
    types={"$identify": "identify", "$create_alias": "alias", "$groupidentify": "group"},
    own_id="uuid|id",
)

_MP = "properties.$|$|mp_|"
_MP_IDS = {"distinct": "properties.distinct_id|distinct_id", "device": under(_MP, "device_id")}
MIXPANEL = EventLayout(
    name="mixpanel",
    title="Mixpanel",
    marks=[
        "event + properties.distinct_id + properties.time",
        "distinct_id + time + event_name|event|name + insert_id|mp_insert_id|mp_lib|properties.mp_lib|$current_url",
        "distinct_id + time + event_name + device_id + properties",
        "mp_event_name",
        "distinct_id + time + event is $mp_web_page_view|event_name is $mp_web_page_view",
    ],
    fields={
        "eventId": "insert_id|mp_insert_id",
        "eventType": "mp_event_name|event_name|event|name",
        "userId": Made(events.mixpanel_user, _MP_IDS, {"user": under(_MP, "user_id")}),
        "anonymousId": under(_MP, "device_id|anon_distinct_id"),
        "timestamp": "time|properties.time",
        "url": Made(url, {"url": under(_MP, "current_url")}, _own_tags("properties.|")),
        "referrer": Made(events.referrer, {"referrer": under(_MP, "referrer")}),
        "title": under("properties.|", "current_page_title"),
        "userAgent": Made(
            user_agent,
            {"device": under(_MP, "device|model"), "os": under(_MP, "os"), "browser": under(_MP, "browser")},
            {"agent": under(_MP, "user_agent")},
        ),
        "country": "properties.mp_country_code|mp_country_code|country_code",
        "revenue": "revenue|properties.revenue|properties.$amount|mp_amount",
        "currency": "currency|properties.currency",
    },
    types={"$mp_web_page_view": "page_view", "mp_page_view": "page_view"}
    | {"$identify": "identify", "$create_alias": "alias", "$merge": "alias"},
    own_id="properties.$insert_id",
)

_EVENT = "event_properties."
_PAGE = f"{_EVENT}[Amplitude] Page "
AMPLITUDE = EventLayout(
    name="amplitude",
    title="Amplitude",
    marks=[
        f"event_type + event_time + $insert_id|amplitude_id|server_upload_time|client_event_time|{_PAGE}Location",
        "event_type + event_time + device_id + event_properties + uuid|insert_id",
        f"event_type + event_time + {_EVENT}$revenue|{_EVENT}$price",
        "event_type is [Amplitude] Page Viewed|event_type is [Amplitude] Screen Viewed",
    ],
    fields={
        "eventId": Made(events.amplitude_id, {"id": "$insert_id|insert_id|uuid", "counter": "event_id"}),
        "eventType": "event_type",
        "userId": "user_id",
        "anonymousId": "device_id",
        "timestamp": "event_time|client_event_time",
        "url": Made(
            url,
            {
                "url": f"{_PAGE}Location|{_PAGE}URL|{_EVENT}page_location|{_EVENT}page_url|{_EVENT}url",
                "path": f"{_PAGE}Path|{_EVENT}page_path",
                "screen": f"{_EVENT}[Amplitude] Screen Name",
            },
            _own_tags(_EVENT) | {"host": f"{_PAGE}Domain"},
        ),
        "referrer": f"{_EVENT}[Amplitude] Previous Page Location|{_EVENT}referrer",
        "title": f"{_PAGE}Title|{_EVENT}page_title",
        "userAgent": Made(
            user_agent,
            {"device": "device_type|device_family", "os": "device_family", "browser": "os_name"},
            {"agent": "user_agent"},
        ),
        "country": Made(_country_code, {"country": "country"}),
        "version": "version_name",
        "properties": "event_properties",
    },
    payment=Paid(
        payments.amplitude,
        {"revenue": f"{_EVENT}$revenue|revenue", "price": f"{_EVENT}$price"},
        {"quantity": f"{_EVENT}$quantity", "kind": f"{_EVENT}$revenueType", "currency": f"{_EVENT}$currency|currency"},
    ),
    types={"[Amplitude] Page Viewed": "page_view", "[Amplitude] Screen Viewed": "page_view", "$identify": "identify"},
)

_PROPERTY = "properties.|"
_CALL = {"text": "event_text", "name": "event", "type": "type"}
_TRAITS = "email|first_name"
SEGMENT = EventLayout(
    name="segment",
    title="Segment",
    marks=[
        "type + anonymousId + messageId|context.library.name|context.page.url",
        "type + event + anonymousId|userId + properties|properties.revenue|properties.total",
        f"{under('type is ', 'track|page|screen|identify|group|alias')} + anonymousId|userId"
        " + messageId|context|properties|traits|previousId|groupId",
        "event_text + anonymous_id|user_id",
        "id + anonymous_id + received_at|sent_at|original_timestamp|uuid_ts|context_page_url|context_library_name",
        "id + anonymous_id + total + event is Order Completed|event is Order Refunded",
    ],
    fields={
        "eventId": Made(events.segment_id, {"message": "messageId", "text": "event_text"}, {"id": "id"}),
        "eventType": Made(
            events.segment_type,
            _CALL | {"page": "url|path", "group": "group_id", "previous": "previous_id", "trait": _TRAITS},
            {"id": "id"},
        ),
        "userId": "userId",
        "anonymousId": "anonymousId|previousId",
        "timestamp": "timestamp|originalTimestamp|sentAt|receivedAt",
        "url": Made(
            events.segment_url,
            {
                "url": "context.page.url|properties.url|url|page_url",
                "path": "context.page.path|properties.path|path",
                "screen": "name|properties.name",
            },
            _tags("context.campaign.", "source medium name term content")
            | _CALL
            | {"query": "context.page.search|properties.search|search", "trait": _TRAITS},
        ),
        "referrer": Made(events.referrer, {"referrer": "context.page.referrer|properties.referrer|referrer"}),
        "title": "context.page.title|properties.title|title",
        "userAgent": Made(
            events.segment_agent,
            {"agent": "context.userAgent|userAgent", "os": "context.os.name|context.device.type"},
            {"version": "context.os.version", "model": "context.device.model", "form": "context.device.type"},
        ),
        "version": "context.app.version|version",
    },
    payment=Paid(
        payments.segment,
        {"revenue": under(_PROPERTY, "revenue"), "total": under(_PROPERTY, "total")},
        _CALL | {"currency": under(_PROPERTY, "currency"), "order": under(_PROPERTY, "order_id")},
    ),
    own_id="id",
)

_ENRICHED = """
app_id platform etl_tstamp collector_tstamp dvce_created_tstamp event event_id txn_id name_tracker v_tracker v_collector
v_etl user_id user_ipaddress user_fingerprint domain_userid domain_sessionidx network_userid geo_country geo_region
geo_city geo_zipcode geo_latitude geo_longitude geo_region_name ip_isp ip_organization ip_domain ip_netspeed page_url
page_title page_referrer page_urlscheme page_urlhost page_urlport page_urlpath page_urlquery page_urlfragment
refr_urlscheme refr_urlhost refr_urlport refr_urlpath refr_urlquery refr_urlfragment refr_medium refr_source refr_term
mkt_medium mkt_source mkt_term mkt_content mkt_campaign contexts se_category se_action se_label se_property se_value
unstruct_event tr_orderid tr_affiliation tr_total tr_tax tr_shipping tr_city tr_state tr_country ti_orderid ti_sku
ti_name ti_category ti_price ti_quantity pp_xoffset_min pp_xoffset_max pp_yoffset_min pp_yoffset_max useragent br_name
br_family br_version br_type br_renderengine br_lang br_features_pdf br_features_flash br_features_java
br_features_director br_features_quicktime br_features_realplayer br_features_windowsmedia br_features_gears
br_features_silverlight br_cookies br_colordepth br_viewwidth br_viewheight os_name os_family os_manufacturer
os_timezone dvce_type dvce_ismobile dvce_screenwidth dvce_screenheight doc_charset doc_width doc_height tr_currency
tr_total_base tr_tax_base tr_shipping_base ti_currency ti_price_base base_currency geo_timezone mkt_clickid mkt_network
etl_tags dvce_sent_tstamp refr_domain_userid refr_dvce_tstamp derived_contexts domain_sessionid derived_tstamp
event_vendor event_name event_format event_version event_fingerprint true_tstamp
"""
_ENTITY = "contexts_com_snowplowanalytics_snowplow_"
_KIND = {"event": "event", "name": "event_name"}
SNOWPLOW = EventLayout(
    name="snowplow",
    title="Snowplow",
    marks=["collector_tstamp|derived_tstamp|dvce_created_tstamp + domain_userid|network_userid|app_id"],
    fields={
        "eventType": Made(events.snowplow_type, _KIND, {"action": "se_action"}),
        "userId": "user_id",
        "anonymousId": Made(
            events.snowplow_browser,
            {"domain": "domain_userid", "network": "network_userid", "session": "domain_sessionid"},
            {"contexts": "contexts", "client": f"{_ENTITY}client_session*"},
        ),
        "timestamp": "derived_tstamp|collector_tstamp|dvce_created_tstamp",
        "url": Made(
            events.snowplow_url,
            {
                "url": "page_url",
                "path": "page_urlpath",
                "view": "unstruct_event_com_snowplowanalytics_mobile_screen_view*",
            },
            _tags("mkt_", "source medium campaign term content")
            | {"host": "page_urlhost", "query": "page_urlquery", "described": "unstruct_event"},
        ),
        "referrer": Made(
            url, {"url": "page_referrer", "host": "refr_urlhost"}, {"path": "refr_urlpath", "query": "refr_urlquery"}
        ),
        "title": "page_title",
        "userAgent": "useragent",
        "country": "geo_country",
    },
    payment=Paid(
        payments.snowplow,
        {
            "total": "tr_total",
            "described": "unstruct_event",
            "transaction": f"{_ENTITY}ecommerce_transaction_1*",
            "refund": f"{_ENTITY}ecommerce_refund*",
        },
        _KIND
        | {
            "currency": "tr_currency",
            "order": "tr_orderid",
            "contexts": "contexts",
            "action": "unstruct_event_com_snowplowanalytics_snowplow_ecommerce_snowplow_ecommerce_action*",
        },
    ),
    types={"screen_view": "page_view"},
    header=_ENRICHED.split(),
)

UMAMI = EventLayout(
    name="umami",
    title="Umami",
    marks=["session_id + url_path + website_id|event_type is 1"],
    fields={
        "eventType": Made(events.umami_type, {"number": "event_type", "name": "event_name"}),
        "userId": "distinct_id",
        "anonymousId": "session_id",  # What it calls a session is a visitor, and a visit is a session.
        "timestamp": "created_at",
        "url": Made(url, {"path": "url_path"}, _own_tags("") | {"host": "hostname", "query": "url_query"}),
        "referrer": Made(url, {"host": "referrer_domain"}, {"path": "referrer_path", "query": "referrer_query"}),
        "title": "page_title",
        "userAgent": Made(user_agent, {"device": "device", "os": "os", "browser": "browser"}),
    },
)

EXPORTS = (SNOWPLOW, UMAMI, GA4, POSTHOG, MIXPANEL, AMPLITUDE, SEGMENT)
