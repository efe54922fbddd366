"""The main paths as they are deployed: under a path of nginx with TLS and a password, on PostgreSQL and S3."""

import getpass
import socket
import subprocess
from contextlib import contextmanager
from random import SystemRandom

import pytest

from clickstream.admin.local import toolchain
from clickstream.admin.local.broker import is_free
from clickstream.common.times import MINUTE, now_ms
from support import on_postgresql, wait_for
from support.dashboard import rows_of
from support.firefox import firefox, firefox_program
from support.pipeline import drain, drain_archive, send


@contextmanager
def tls_proxy(folder, url):
    """Gives the host and the path at which it serves `url`."""
    program = toolchain.conda_packages("nginx", ["nginx >=1.24,<2"]) / "sbin/nginx"
    port = next(filter(is_free, SystemRandom().sample(range(20_000, 32_000), 100)))
    certify = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout key -out cert"
    )
    subprocess.run(certify.split(), cwd=folder, check=True, capture_output=True)
    spools = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; user {getpass.getuser()}; pid pid; events {{}}
        http {{
            access_log off; {spools}
            server {{
                listen 127.0.0.1:{port} ssl; ssl_certificate cert; ssl_certificate_key key;
                location /clicks/ {{ proxy_pass {url}/; }}
            }}
        }}
    """)

    def listens():
        assert process.poll() is None, "nginx has ended"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            wait_for(listens)
            yield f"127.0.0.1:{port}/clicks/"
        finally:
            process.kill()


@pytest.fixture(scope="session", autouse=True)
def _skip_before_any_server_starts():
    firefox_program()


@on_postgresql
@pytest.mark.parametrize("storage", ["s3"])
def test_live_a_goal_a_funnel_its_people_a_journey_and_the_pipeline(settings, serve, tmp_path):
    def visit(user, query, *kinds):
        for number, kind in enumerate(["page_view", *kinds]):
            event = {"event_id": f"{user}{number}", "user_id": user, "site": "tea", "event_type": kind}
            event |= {"url": f"https://tea.example/{query}", "timestamp": began + number}
            yield event | ({"revenue": 12_345_600, "currency": "USD"} if kind == "purchase" else {})

    # Three came, two by email. Of those, both filled a cart and one bought.
    began, email = now_ms() - MINUTE, "?utm_medium=email"
    send(settings, [*visit("ada", email, "cart.add", "purchase"), *visit("bob", email, "cart.add"), *visit("cy", "")])
    drain(settings)
    drain_archive(settings)
    server = serve(settings.replace(dashboard={"password": "secret", "query_timeout": "2m"}))

    with tls_proxy(tmp_path, server.url) as address, firefox(downloads := tmp_path / "firefox") as tab:
        tab.goto(f"https://anyone:secret@{address}")
        tab.expect(".tile b", "3", "3", "3", "33%", "0s", "$1.23K")
        tab.click(".tile", "Revenue")
        tab.expect(".exact", "$1,234.56")
        tab.expect("[aria-label=Sources] tbody :is(th, td:nth-child(2))", "Email", "$1.23K", "Direct", "–")
        assert tab.evaluate("document.querySelector('line-chart canvas').width")["value"] > 0
        tab.click("[aria-label=Sources] button", "CSV")
        file = downloads / "channel.csv"
        head, first, _ = wait_for(lambda: file.exists() and rows_of(file.read_bytes()))
        assert (first[0], first[head.index("revenue")]) == ("Email", "1234.56")

        tab.click(".top a", "Explore")
        tab.enter("[aria-label='Goal step']", "purchase")
        converters = "[aria-label=Breakdown] tbody :is(th, td:nth-child(-n + 4))"
        tab.expect(converters, "Email", "2", "1", "50.0%", "Direct", "1", "0", "0.0%")

        tab.click(".tabs a", "Funnel")
        for step in ("page_view", "cart.add", "purchase"):
            tab.enter("[aria-label='Next step']", step)
        tab.expect(".funnel li p", "page_view3 · 100%", "cart.add2 · 67%", "purchase1 · 33%")
        tab.click(".funnel li:last-child a", "1 dropped out")
        tab.expect("[aria-label=People] tbody th", "bob")
        tab.click("[aria-label=People] a", "bob")
        tab.expect(".session li b", "/", "cart.add")

        tab.click(".top a", "Pipeline")
        tab.enter("[aria-label=Search]", "ada")
        tab.expect("[aria-label='Newest events'] summary b", "purchase", "cart.add", "page_view")
        tab.click(".top a", "Live")
        tab.expect("[aria-label=Events] tbody th", "page_view", "cart.add", "purchase")

        # Or this test could not have seen one.
        tab.evaluate("new Promise((done) => setTimeout(() => { setTimeout(done); throw new Error('seen') }))")
        assert wait_for(lambda: tab.evaluate("0") and tab.errors) == ["Error: seen"]
