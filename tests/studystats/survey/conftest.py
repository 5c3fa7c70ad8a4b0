"""An in-process server with a network that can fail, and one tab interface for Chromium and Firefox."""

import contextlib
import json
import os
import re
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

import pytest

from studystats.common.tables import read_table, write_table

TIMEOUT_SECONDS = 30
TABLET = {"width": 820, "height": 700}


@pytest.fixture
def tmp_path():
    """In memory where the system has that: on a disk, each answer's fsync takes longer than its request."""
    parent = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as directory:
        yield Path(directory).resolve()


def wait_until(get_value):
    """Return the first true result of `get_value`."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := get_value()):
        assert time.monotonic() < deadline, f"timeout after {TIMEOUT_SECONDS} s"
        time.sleep(0.03)
    return value


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True

    def handle_error(self, *_):
        """Ignore the connections that a test or a browser drops."""


class _Handler(WSGIRequestHandler):
    def get_environ(self):
        return super().get_environ() | {"socket": self.connection}

    def log_message(self, *_):
        """Print no access log."""


@pytest.fixture
def serve_site(make_site):
    """Serve a study on 127.0.0.1, and return its site of `make_site` with these further attributes.

    `url` is its origin. Of the requests whose "METHOD path" matches `lost_requests` the server sees none, and
    of those that match `lost_responses` the browser gets no response. `requests` lists those it has handled.
    With `is_cacheable`, responses lose no-store, as if the browser kept such pages in its back/forward cache.
    """

    def start_site(study_directory, *, is_cacheable=False):
        site = make_site(study_directory)
        site.lost_requests, site.lost_responses, site.requests = "$^", "$^", []

        def handle_request(environ, start_response):
            def start_with_headers(status, headers):
                if is_cacheable:
                    headers = [(name, value.replace("no-store", "no-cache")) for name, value in headers]
                return start_response(status, headers)

            line = f"{environ['REQUEST_METHOD']} {environ['PATH_INFO']}"
            if not re.search(site.lost_requests, line):
                body = site.app(environ, start_with_headers)
                site.requests.append(line)
                if not re.search(site.lost_responses, line):
                    return body
            environ["socket"].shutdown(socket.SHUT_RDWR)
            raise ConnectionResetError

        server = stack.enter_context(make_server("127.0.0.1", 0, handle_request, _Server, _Handler))
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        stack.callback(server.shutdown)
        site.url = f"http://127.0.0.1:{server.server_port}"
        site.wait_for_request = lambda pattern: wait_until(
            lambda: re.search(pattern, "\n".join(site.requests))
        )
        return site

    with contextlib.ExitStack() as stack:
        yield start_site


class Tab:
    """A browser tab. A subclass opens URLs, evaluates scripts, clicks, types and swipes."""

    def wait_for(self, expression):
        """Wait until the JavaScript `expression` is true in a loaded page that is not being left."""

        def evaluate_condition():
            with contextlib.suppress(self.navigation_error):
                return self.evaluate_script(
                    f"document.readyState == 'complete' && !window.isStale && {expression}"
                )

        return wait_until(evaluate_condition)

    def wait_for_text(self, text):
        self.wait_for(f"!document.body.hidden && document.body.innerText.includes({json.dumps(text)})")

    def run_navigation(self, statement):
        """Run the JavaScript `statement`, and wait for the page to which it leads."""
        self.evaluate_script(f"(window.isStale = true, setTimeout(() => {statement}))")
        self.wait_for("!document.body.hidden")

    def query_element(self, selector, attribute):
        return self.evaluate_script(f"document.querySelector({json.dumps(selector)})?.{attribute}")

    def get_centre(self, selector):
        self.query_element(selector, "scrollIntoView({block: 'center'})")
        box = self.query_element(selector, "getBoundingClientRect().toJSON()")
        return round(box["x"] + box["width"] / 2), round(box["y"] + box["height"] / 2)


class ChromiumTab(Tab):
    """A tab of `browser` with a touch screen."""

    def __init__(self, browser, *, has_cache):
        from playwright.sync_api import Error

        self.page, self.navigation_error = browser.new_page(has_touch=True, viewport=TABLET), Error
        self.has_cache, self.session = has_cache, self.page.context.new_cdp_session(self.page)
        self.open_url, self.click_element = self.page.goto, self.page.click

    def evaluate_script(self, expression):
        # Playwright loses track of a page that is restored from the back/forward cache.
        response = self.session.send("Runtime.evaluate", {"expression": expression, "returnByValue": True})
        return None if "exceptionDetails" in response else response["result"].get("value")

    def type_keys(self, selector, text):
        self.query_element(selector, "focus()")
        self.page.keyboard.type(text)

    def send_swipe(self, *paths):
        """Move one finger along each of `paths`, which are lists of (x, y) of equal length."""
        for index, points in enumerate([*zip(*paths, strict=True), ()]):
            kind = "touchStart" if index == 0 else "touchMove" if points else "touchEnd"
            touches = [{"x": x, "y": y, "id": finger} for finger, (x, y) in enumerate(points)]
            self.session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": touches})


class FirefoxTab(Tab):
    """The tab of the Firefox whose Marionette server is at the other end of `stream`.

    Playwright's WebDriver BiDi client sends commands that Debian's Firefox ESR does not have.
    """

    has_cache, navigation_error = False, RuntimeError

    def __init__(self, stream):
        self.stream = stream
        self._read_message()
        self._send_command("NewSession")
        self._send_command("SetWindowRect", **TABLET)

    def _read_message(self):
        return json.loads(self.stream.read(int(b"".join(iter(lambda: self.stream.read(1) or b":", b":")))))

    def _send_command(self, name, **parameters):
        message = json.dumps([0, 0, f"WebDriver:{name}", parameters]).encode()
        self.stream.write(b"%d:%b" % (len(message), message))
        self.stream.flush()
        *_, error, result = self._read_message()
        if error:
            raise RuntimeError(error["message"])
        return (result or {}).get("value")

    def _find_element(self, selector):
        [element_id] = self._send_command("FindElement", using="css selector", value=selector).values()
        return element_id

    def open_url(self, url):
        self._send_command("Navigate", url=url)

    def evaluate_script(self, expression):
        return self._send_command("ExecuteScript", script=f"return {expression}", args=[])

    def click_element(self, selector):
        self._send_command("ElementClick", id=self._find_element(selector))

    def type_keys(self, selector, text):
        self.query_element(selector, "focus()")
        keys = text.replace("\n", "\ue007")
        actions = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        self._send_command("PerformActions", actions=[{"type": "key", "id": "keys", "actions": actions}])

    def send_swipe(self, path):
        first, *rest = [{"type": "pointerMove", "x": x, "y": y} for x, y in path]
        actions = [first, {"type": "pointerDown", "button": 0}, *rest, {"type": "pointerUp", "button": 0}]
        finger = {"type": "pointer", "id": "finger", "parameters": {"pointerType": "touch"}}
        self._send_command("PerformActions", actions=[finger | {"actions": actions}])


@pytest.fixture(scope="module")
def chromium_tab(browser):
    return ChromiumTab(browser, has_cache=False)


@pytest.fixture(scope="module")
def caching_chromium_tab(launch_chromium):
    with contextlib.closing(launch_chromium(ignore_default_args=["--disable-back-forward-cache"])) as browser:
        yield ChromiumTab(browser, has_cache=True)


@pytest.fixture(scope="module")
def firefox_tab(tmp_path_factory):
    if not (program := os.environ.get("CXRJAX_TEST_FIREFOX")):
        pytest.skip("needs the path of Firefox in CXRJAX_TEST_FIREFOX")
    profile = tmp_path_factory.mktemp("firefox")
    preferences = {"marionette.port": 0, "network.dns.disabled": True, "dom.w3c_touch_events.enabled": 1}
    (profile / "user.js").write_text(
        "".join(f"user_pref({json.dumps(item)[1:-1]});\n" for item in preferences.items())
    )
    command = [program, "--headless", "--marionette", "--no-remote", "--profile", profile]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            port_file = profile / "MarionetteActivePort"
            port = int(wait_until(lambda: port_file.exists() and port_file.read_text()))
            with (
                socket.create_connection(("127.0.0.1", port), 120) as client,
                client.makefile("rwb") as stream,
            ):
                yield FirefoxTab(stream)
        finally:
            process.terminate()


@pytest.fixture
def tab(request):
    """The tab that an indirect parameter names. It leaves the test's page, whose script may be retrying."""
    tab = request.getfixturevalue(f"{request.param}_tab")
    yield tab
    tab.open_url("about:blank")


@pytest.fixture
def make_design(make_study_directory):
    """Write a study with an open link, a column model_confidence and no closing questions.

    In the task "quantity", case N has the truth 80 + 3 N, and every fourth case has wrong advice.
    """

    def write_directory(task="estimate", *, count=8, conditions=None, **changes):
        changes = {"open_link": True, "questions": [], "conditions": conditions or {}} | changes
        if task == "quantity":
            model = {"outcome": "bone age", "range": [0, 240], "unit": "months", "tolerance": 10}
            changes |= {"model": model | {"accuracy": "It is right 3 times in 4."}}
        directory = make_study_directory(
            "diagnosis" if task == "diagnosis" else "estimate", count=count, **changes
        )
        settings_path = directory / "study.toml"
        settings_path.write_text(settings_path.read_text().replace('task = "estimate"', f'task = "{task}"'))
        table = read_table(directory / "cases.csv")
        columns = {name: table.get_cells(name) for name in table.columns} | {
            "model_confidence": [83.5] * count
        }
        if task == "quantity":
            del columns["risk"]
            columns["truth"] = [80 + 3 * number for number in range(count)]
            columns["advice"] = [80 + 3 * number + (2 if number % 4 else 40) for number in range(count)]
        write_table(directory / "cases.csv", list(columns), zip(*columns.values(), strict=True))
        return directory

    return write_directory


@pytest.fixture
def open_design(make_design, make_site):
    """Return the site of a study of `make_design`, with its `directory` and a function to join it."""

    def open_site(*arguments, **changes):
        site = make_site(directory := make_design(*arguments, **changes))
        site.directory, site.join_link = directory, f"/join/{site.session.open_link_key}"
        site.join_study = lambda: site.visit_link(site.join_link).submit_form({"consent": "yes"})
        return site

    return open_site
