"""A stock Firefox, which Playwright cannot drive, over WebDriver BiDi."""

import json
import shutil
import subprocess
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import count

import websocket

from support import require, wait_for

ENTER = "\ue007"


def firefox_program():
    require(program := shutil.which("firefox-esr"), "firefox-esr")
    return program


@contextmanager
def firefox(folder):
    """Its downloads go to `folder`. It takes any certificate, and can look up no name."""
    (profile := folder / "profile").mkdir(parents=True)
    preferences = {
        "network.dns.disabled": True,
        "network.proxy.type": 0,
        "intl.accept_languages": "en-US",
        "browser.download.folderList": 2,
        "browser.download.dir": str(folder),
        "browser.download.alwaysOpenPanel": False,
        "dom.ipc.processPrelaunch.enabled": False,
    }
    (profile / "user.js").write_text("".join(f"user_pref({json.dumps(pair)[1:-1]});\n" for pair in preferences.items()))
    command = [firefox_program(), "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port=0"]

    def address():
        assert process.poll() is None, "Firefox has ended"
        with suppress(FileNotFoundError, ValueError):
            return "ws://{ws_host}:{ws_port}/session".format_map(
                json.loads((profile / "WebDriverBiDiServer.json").read_text())
            )

    with ExitStack() as stack:
        process = stack.enter_context(subprocess.Popen(command, env={"HOME": folder, "LANG": "en_US.UTF-8"}))
        stack.callback(process.kill)
        connection = websocket.create_connection(wait_for(address), 120, suppress_origin=True, http_no_proxy=["*"])
        yield Tab(stack.enter_context(closing(connection)))


class Tab:
    """`errors` has each exception that a page threw, and each error that it logged."""

    def __init__(self, connection):
        self._connection, self._ids, self.errors = connection, count(), []
        self._ask("session.new", capabilities={"alwaysMatch": {"acceptInsecureCerts": True}})
        self._ask("session.subscribe", events=["log.entryAdded"])
        self._context = self._ask("browsingContext.create", type="tab")["context"]

    def goto(self, url):
        self._ask("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def evaluate(self, expression):
        outcome = self._ask(
            "script.evaluate", expression=expression, target={"context": self._context}, awaitPromise=True
        )
        assert outcome["type"] == "success", outcome["exceptionDetails"]["text"]
        return outcome["result"]

    def expect(self, selector, *texts):
        """Waits until the elements have just these texts."""
        read = f"JSON.stringify({_all(selector)}.map((each) => each.textContent))"
        with suppress(AssertionError):
            wait_for(lambda: tuple(json.loads(self.evaluate(read)["value"])) == texts or self.errors, 60)
        assert (tuple(json.loads(self.evaluate(read)["value"])), self.errors) == (texts, [])

    def click(self, selector, text=""):
        """With the mouse, on the first such element that has the text."""
        find = f"""{{
            const found = {_all(selector)}.find((each) => each.textContent.includes({json.dumps(text)}));
            found?.scrollIntoView({{ block: "center" }});
            found;
        }}"""
        element = {"sharedId": wait_for(lambda: self.evaluate(find).get("sharedId"), 60)}
        move = {"type": "pointerMove", "x": 0, "y": 0, "origin": {"type": "element", "element": element}}
        self._act("pointer", [move, {"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}])

    def enter(self, selector, text):
        self.click(selector)
        self._act("key", [{"type": kind, "value": key} for key in text + ENTER for kind in ("keyDown", "keyUp")])

    def _act(self, kind, actions):
        self._ask(
            "input.performActions", context=self._context, actions=[{"type": kind, "id": kind, "actions": actions}]
        )

    def _ask(self, method, **parameters):
        number = next(self._ids)
        self._connection.send(json.dumps({"id": number, "method": method, "params": parameters}))
        while (message := json.loads(self._connection.recv())).get("id") != number:
            if message["method"] == "log.entryAdded" and message["params"]["level"] == "error":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]


def _all(selector):
    return f"[...document.querySelectorAll({json.dumps(selector)})]"
