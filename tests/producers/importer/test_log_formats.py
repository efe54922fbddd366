"""`--log-format`, with the text as it stands in a server's configuration."""

import pytest

from clickstream.common.errors import ClickstreamError
from support.pipeline import cli, cli_json

NEW_YEAR = 1_767_225_600_000
AGENT, REFERRER = "Mozilla/5.0 (X11; Linux)", "https://search.example/"
MAIN = (
    f'10.0.0.5 - Ann Lee [01/Jan/2026:01:00:00 +0100] "GET /a?x=1 HTTP/1.1" 200 12 "{REFERRER}" "{AGENT}" "203.0.113.1"'
)
NGINX = (
    '$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent "$http_referer" "$http_user_agent"'
)
APACHE = r"%h %l %u %t \"%r\" %>s %b \"%{Referer}i\" \"%{User-agent}i\" \"%{X-Forwarded-For}i\""
PLAIN = APACHE.replace("\\", "")
AS_PASTED = [
    NGINX + ' "$http_x_forwarded_for"',
    f"""'{NGINX} "${{http_x_forwarded_for}}"'""",
    f"""    log_format  main  '{NGINX} '  # Ann's\n                      '"$http_x_forwarded_for"';\n""",
    f"""# The proxy's.\nlog_format main escape=default\n  '{NGINX} ' "\\"$http_x_forwarded_for\\"";""",
    APACHE,
    PLAIN,
    f'"{APACHE}"',
    f'"{APACHE}" proxied',
    f'LogFormat "{APACHE}" proxied'.replace("%t ", "%t \\\n"),
    f'CustomLog ${{APACHE_LOG_DIR}}/access.log "{APACHE}" env=!quiet',
]
OTHERS = {
    "$time_iso8601|$http_x_forwarded_for|$remote_addr|$request_method|$scheme://$host$request_uri|$status|"
    "$http_user_agent|$http_referer": f"2026-01-01T01:00:00+01:00|203.0.113.1, 10.0.0.4|10.0.0.5|GET|https://a.example/a?x=1|200|{AGENT}|{REFERRER}",
    r"'$msec\t$remote_addr:$remote_port\t$host\t$uri$is_args$args\t$http_referer\t$http_user_agent'": (
        f"1767225600.000\t203.0.113.1:50000\ta.example\t/a?x=1\t{REFERRER}\t{AGENT}"
    ),
    "$http_x_forwarded_for $upstream_addr $host [$time_local] $request $status $http_user_agent $http_referer": (
        f"203.0.113.1, 10.0.0.4 10.0.0.8:80 : 10.0.0.9:80 a.example [01/Jan/2026:00:00:00 +0000] GET /a?x=1 HTTP/2.0 "
        f"200 {AGENT} {REFERRER}"
    ),
    '"$time_local" "$remote_addr" "$http_x_forwarded_for" "$host" "$request" "$http_referer" "$http_user_agent"': (
        f'"01/Jan/2026:00:00:00 +0000" "203.0.113.1" "-" "a.example" "GET /a?x=1 HTTP/1.1" "{REFERRER}" "{AGENT}"'
    ),
    """log_format j escape=json '{"t":"$time_iso8601","who":"$remote_addr","h":"$host","u":"$request_uri",'
        '"s":$status,"r":"$http_referer","b":"$http_user_agent"}';""": (
        f'{{"t":"2026-01-01T00:00:00+00:00","who":"203.0.113.1","h":"a.example","u":"/a?x=1","s":200,"r":"{REFERRER}",'
        f'"b":"{AGENT}"}}'
    ),
    '%v:%p %a [%{%d/%b/%Y %T}t.%{msec_frac}t %{%z}t] %m %U%q %>s %D 100%% "%400,501{Referer}i" "%{User-Agent}i"': (
        f'a.example:443 203.0.113.1 [01/Jan/2026 01:00:00.000 +0100] GET /a?x=1 200 40 100% "{REFERRER}" "{AGENT}"'
    ),
    '%{usec}t %{c}a %a %{Host}i "%r" "%{Referer}i" "%{User-Agent}i"': (
        f'1767225600000000 10.0.0.5 203.0.113.1 a.example "GET /a?x=1 HTTP/1.1" "{REFERRER}" "{AGENT}"'
    ),
}


@pytest.mark.parametrize("text", AS_PASTED)
def test_a_pasted_format_gives_the_events_and_ids_of_the_usual_one(read, text):
    found = read(MAIN, log_format=text)
    assert found.get("timestamp", "url", "referrer", "userAgent") == [(NEW_YEAR, "/a?x=1", REFERRER, AGENT)]
    assert found.events == read(MAIN).events


@pytest.mark.parametrize("text", OTHERS)
def test_fields_may_stand_in_any_order(read, text):
    (visitor,) = read(MAIN).get("userId")
    assert read(OTHERS[text] + "\r\n", log_format=text).get("userId", "timestamp", "url", "referrer", "userAgent") == [
        (visitor, NEW_YEAR, "https://a.example/a?x=1", REFERRER, AGENT)
    ]


def test_lines_are_filtered_unescaped_and_rejected_as_in_any_log(read):
    lines = [MAIN.replace("/a?", r"/\xC3\xA9?"), MAIN.replace(" 200 ", " 404 "), MAIN[:-20], MAIN + " " * 70_000]
    found = read("\n".join(lines), log_format=PLAIN)
    assert (found.get("url"), found.report.skipped) == (["/é?x=1"], 1)
    assert [reject["line"] for reject in found.rejects] == [3, 4]


def test_a_cookie_may_be_the_user(read):
    lines = f"{MAIN} ann\n{MAIN} -\n"
    found = read(lines, log_format=PLAIN + " %{uid}C", columns={"userId": "cookie_uid"})
    (visitor,) = read(MAIN).get("userId")
    assert found.get("userId", "anonymousId") == [("ann", visitor), (visitor, visitor)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("main", "names no field"),
        (NGINX, "do not fit --log-format. The first is:\n10.0.0.5"),
        (PLAIN.replace("%t", "[%{a}n %{b}n]"), "no field for the time"),
        ("%{%G}t %h %r", "a time with %G"),
    ],
)
def test_a_format_that_cannot_serve_is_refused(read, text, message):
    with pytest.raises(ClickstreamError, match=message):
        read(MAIN, log_format=text)


@pytest.mark.slow
def test_the_command_takes_a_format_or_a_layout(offline):
    assert cli_json(offline, "import", "-", "--dry-run", "--log-format", APACHE, input=MAIN)["sent"] == 1
    assert "caddy" in cli(offline, "import", "-", "--layout", "cady", input=MAIN, status=2).stderr
