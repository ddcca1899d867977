"""One interface to Chromium, through Playwright, and to Firefox, through WebDriver BiDi.

Playwright drives only its own build of Firefox, or releases newer than Debian's.
"""

import base64
import itertools
import json
import re
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

TIMEOUT_SECONDS = 120
CHROMIUM_COMMANDS = ("chromium-headless-shell", "chromium", "google-chrome")  # the first has no window to render
FIREFOX_PREFERENCES = {
    # No telemetry, updates or other background networking.
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "toolkit.telemetry.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "browser.region.network.url": "",
    "dom.push.connection.enabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "media.autoplay.default": 0,
    # On a loaded machine, a tap must not become a long press.
    "ui.click_hold_context_menus.delay": 60000,
    "apz.max_tap_time": 60000,
    "ui.primaryPointerCapabilities": 6,  # a mouse, which a headless Firefox does not report
}
# WebDriver's code points for the keys that are not characters.
WEBDRIVER_KEYS = {
    "Tab": "\ue004", "Enter": "\ue006", "Shift": "\ue008", "Control": "\ue009", "Escape": "\ue00c", "Space": " ",
    "PageUp": "\ue00e", "ArrowLeft": "\ue012", "ArrowRight": "\ue014", "Delete": "\ue017",
}  # fmt: skip


class ChromiumTab:
    """A tab that accepts every dialog, and collects uncaught errors and network requests in `errors`."""

    def __init__(self, context):
        self.page = context.new_page()
        self.page.set_default_timeout(1000 * TIMEOUT_SECONDS)
        self.errors = []
        self.page.on("pageerror", self._record_error)
        self.page.on("request", self._record_request)
        self.page.on("dialog", lambda dialog: dialog.accept())
        self.devtools = context.new_cdp_session(self.page)

    def _record_error(self, error):
        self.errors.append(error.stack)

    def _record_request(self, request):
        if not request.is_navigation_request():
            self.errors.append(request.url)

    def add_init_script(self, script):
        self.page.add_init_script(script)

    def navigate(self, url, *, waits_for_load=True):
        self.page.goto(url, wait_until="load" if waits_for_load else "commit")

    def evaluate(self, expression):
        return json.loads(self.page.evaluate(f"(async () => JSON.stringify(await ({expression}) ?? null))()"))

    def resize(self, width, height):
        self.page.set_viewport_size({"width": width, "height": height})

    def send_key(self, key, *, is_down):
        if is_down:
            self.page.keyboard.down(key)
        else:
            self.page.keyboard.up(key)

    def type_text(self, text):
        self.page.keyboard.type(text)

    def send_pointer(self, phase, x, y, *, is_touch):
        """Send a "down", "move" or "up" of the mouse or a finger."""
        if is_touch:
            event_type = {"down": "touchStart", "move": "touchMove", "up": "touchEnd"}[phase]
            points = [] if phase == "up" else [{"x": x, "y": y}]
            self.devtools.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": points})
        elif phase == "up":
            self.page.mouse.up()
        else:
            self.page.mouse.move(x, y)
            if phase == "down":
                self.page.mouse.down()

    def click_point(self, x, y, *, is_touch):
        if is_touch:
            self.page.touchscreen.tap(x, y)
        else:
            self.page.mouse.click(x, y)

    def capture_screenshot(self):
        return self.page.screenshot()

    def save_download(self, start_download, directory):
        with self.page.expect_download() as event:
            start_download()
        path = directory / event.value.suggested_filename
        event.value.save_as(path)
        return path

    def activate(self):
        self.page.bring_to_front()

    def close(self):
        self.page.close()


@contextmanager
def launch_chromium():
    """Yield a function that opens a tab. Tabs share a window, and so its storage, unless `is_phone` differs."""
    playwright = pytest.importorskip("playwright.sync_api")
    executable = next(filter(None, map(shutil.which, CHROMIUM_COMMANDS)), None)
    if not executable:
        pytest.skip("needs Chromium")
    contexts = {}

    def open_tab(is_phone):
        if is_phone not in contexts:
            contexts[is_phone] = browser.new_context(has_touch=is_phone, is_mobile=is_phone)
            contexts[is_phone].new_page()  # keeps the window open
        return ChromiumTab(contexts[is_phone])

    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=executable, args=["--disable-gpu", "--disable-quic"])
        yield open_tab


class BidiConnection:
    """A WebDriver BiDi session, which collects the events that arrive between replies."""

    def __init__(self, websocket):
        self.websocket = websocket
        self.command_ids = itertools.count()
        self.events = []

    def receive_message(self):
        message = json.loads(self.websocket.recv(TIMEOUT_SECONDS))
        if message["type"] == "event":
            self.events.append(message)
        return message

    def send_command(self, method, **parameters):
        command_id = next(self.command_ids)
        self.websocket.send(json.dumps({"id": command_id, "method": method, "params": parameters}))
        while (message := self.receive_message()).get("id") != command_id:
            pass
        assert message["type"] == "success", message
        return message["result"]


class FirefoxTab:
    """The interface of `ChromiumTab`, except that `errors` holds only uncaught errors."""

    def __init__(self, connection):
        self.connection = connection
        self.context = connection.send_command("browsingContext.create", type="tab")["context"]

    @property
    def errors(self):
        entries = [event["params"] for event in self.connection.events if event["method"] == "log.entryAdded"]
        return [
            entry["text"]
            for entry in entries
            if entry["type"] == "javascript" and entry["source"].get("context") == self.context
        ]

    def _send_command(self, method, **parameters):
        return self.connection.send_command(method, context=self.context, **parameters)

    def add_init_script(self, script):
        function = f"() => {{ {script} }}"
        self.connection.send_command("script.addPreloadScript", functionDeclaration=function, contexts=[self.context])

    def navigate(self, url, *, waits_for_load=True):
        self._send_command("browsingContext.navigate", url=url, wait="complete" if waits_for_load else "none")

    def evaluate(self, expression):
        reply = self.connection.send_command(
            "script.evaluate",
            expression=f"(async () => JSON.stringify(await ({expression}) ?? null))()",
            target={"context": self.context},
            awaitPromise=True,
        )
        assert reply["type"] == "success", reply["exceptionDetails"]["text"]
        return json.loads(reply["result"]["value"])

    def resize(self, width, height):
        self._send_command("browsingContext.setViewport", viewport={"width": width, "height": height})

    def send_key(self, key, *, is_down):
        action = {"type": "keyDown" if is_down else "keyUp", "value": WEBDRIVER_KEYS.get(key, key)}
        self._send_command("input.performActions", actions=[{"type": "key", "id": "keyboard", "actions": [action]}])

    def type_text(self, text):
        actions = [{"type": phase, "value": character} for character in text for phase in ("keyDown", "keyUp")]
        self._send_command("input.performActions", actions=[{"type": "key", "id": "keyboard", "actions": actions}])

    def send_pointer(self, phase, x, y, *, is_touch):
        move = {"type": "pointerMove", "x": round(x), "y": round(y)}
        actions = {
            "down": [move, {"type": "pointerDown", "button": 0}],
            "move": [move],
            "up": [{"type": "pointerUp", "button": 0}],
        }[phase]
        pointer_type = "touch" if is_touch else "mouse"
        source = {"type": "pointer", "id": pointer_type, "parameters": {"pointerType": pointer_type}}
        self._send_command("input.performActions", actions=[source | {"actions": actions}])

    def click_point(self, x, y, *, is_touch):
        for phase in ("down", "up"):
            self.send_pointer(phase, x, y, is_touch=is_touch)

    def capture_screenshot(self):
        return base64.b64decode(self._send_command("browsingContext.captureScreenshot")["data"])

    def save_download(self, start_download, directory):
        staging_directory = tempfile.mkdtemp(dir=directory)  # Firefox does not replace an existing file
        behavior = {"type": "allowed", "destinationFolder": staging_directory}
        self.connection.send_command("browser.setDownloadBehavior", downloadBehavior=behavior)
        events = self.connection.events
        event_count = len(events)
        start_download()
        while not any(event["method"] == "browsingContext.downloadEnd" for event in events[event_count:]):
            self.connection.receive_message()
        [path] = Path(staging_directory).iterdir()
        return path.move_into(directory)

    def activate(self):
        self._send_command("browsingContext.activate")

    def close(self):
        self._send_command("browsingContext.close")


@contextmanager
def launch_firefox():
    """Yield a function that opens a tab. A phone tab differs only in its size and its touch events."""
    websockets = pytest.importorskip("websockets.sync.client")
    executable = shutil.which("firefox-esr") or shutil.which("firefox")
    if not executable:
        pytest.skip("needs Firefox")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile_directory:
        lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});" for name, value in FIREFOX_PREFERENCES.items()]
        Path(profile_directory, "user.js").write_text("\n".join(lines))
        command = [executable, "--headless", "--no-remote", "--profile", profile_directory, "--remote-debugging-port=0"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
            try:
                url = next(match[0] for line in process.stderr if (match := re.search(r"ws://\S+", line)))
                process.stderr.close()
                with websockets.connect(f"{url}/session", max_size=None, proxy=None) as websocket:
                    connection = BidiConnection(websocket)
                    capabilities = {"alwaysMatch": {"unhandledPromptBehavior": {"default": "accept"}}}
                    connection.send_command("session.new", capabilities=capabilities)
                    connection.send_command("session.subscribe", events=["log", "browsingContext.downloadEnd"])
                    yield lambda is_phone: FirefoxTab(connection)
            finally:
                process.terminate()
