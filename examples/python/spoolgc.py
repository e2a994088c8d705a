"""A small client of spoolgc's HTTP API that needs only the standard library. Copy it into your project."""

import contextlib
import http.client
import json
import logging
import os
import random
import threading
import time
import urllib.parse
import uuid

log = logging.getLogger("spoolgc")

CHUNK = 64 * 1024
# Of one long poll, and so the longest that an idle consumer takes to stop.
WAIT_SECONDS = 5


class SpoolgcError(Exception):
    """A refusal by the daemon. `code` is stable, such as NO_SUBSCRIBERS or LEASE_LOST."""

    def __init__(self, status, reply):
        try:
            error = json.loads(reply)["error"]
            self.code, text = error["code"], f"{error['message']} {error['hint']}"
        except (ValueError, KeyError, TypeError):
            # A proxy has answered.
            self.code, text = None, f"HTTP status {status}"
        self.status = status
        super().__init__(text)


FAILURES = (SpoolgcError, OSError, http.client.HTTPException)


def is_passing(error):
    return not isinstance(error, SpoolgcError) or error.status in (429, 502, 503, 504)


def segment(name):
    return urllib.parse.quote(name, safe="")


class Client:
    def __init__(self, url, token, patience=60):
        """A call is repeated for `patience` seconds while the daemon or its database is away."""
        self._url = urllib.parse.urlsplit(url)
        if self._url.scheme not in ("http", "https") or not self._url.hostname:
            raise ValueError("The daemon's address must be an http:// or https:// URL.")
        self._token = token
        self._patience = patience

    def publish(self, topic, body, content_type=None, properties=None, ordering_key=None, idempotency_key=None):
        """`body` is bytes, or a seekable binary file, which is streamed. Returns {"id": ..., ...}."""
        # With a key, a publish whose reply was lost can be repeated without making a second message.
        options = {"idempotencyKey": idempotency_key or str(uuid.uuid4())}
        if properties:
            options["properties"] = json.dumps(properties)
        if ordering_key is not None:
            options["orderingKey"] = ordering_key
        path = f"/topics/{segment(topic)}/messages?{urllib.parse.urlencode(options)}"
        headers = {"Content-Type": content_type or "application/octet-stream"}

        def send():
            if hasattr(body, "seek"):
                body.seek(0)
            return self._exchange(path, body, headers)

        return self._retrying(send)

    def read(self, delivery, part="body"):
        """Yields the bytes of a part, and raises if they do not all come."""
        left = next(one["size"] for one in delivery["parts"] if one["name"] == part)
        with self._request("GET", f"/messages/{delivery['id']}/parts/{segment(part)}") as response:
            while chunk := response.read(CHUNK):
                left -= len(chunk)
                yield chunk
        # read() does not complain of a connection that ends early.
        if left:
            raise ConnectionError(f"The connection ended with {left} bytes still to come.")

    def consume(self, subscription, handler, lease=30, stop=None):
        """Calls handler(delivery, lost) for each message, until the event `stop` is set.

        Returning acknowledges the delivery, and raising fails the attempt. The event `lost` is set if the lease of
        `lease` seconds could not be renewed. Another consumer may then have the message, so the handler should stop.
        """
        stop = stop or threading.Event()
        path = f"/subscriptions/{segment(subscription)}/receive"
        request = {"max": 1, "wait": f"{WAIT_SECONDS}s", "lease": f"{lease}s", "inline": False}
        while not stop.is_set():
            try:
                deliveries = self._post(path, request)["deliveries"]
            except FAILURES as error:
                if not is_passing(error):
                    raise
                log.warning("Could not receive: %s", error)
                stop.wait(random.uniform(0.5, 1.5))
                continue
            for delivery in deliveries:
                self._handle(delivery, handler, lease)

    def _handle(self, delivery, handler, lease):
        receipts = {"receipts": [delivery["receipt"]]}
        with self._renewing(receipts, lease) as lost:
            try:
                handler(delivery, lost)
                path, request = "/ack", receipts
            except Exception as error:
                log.exception("Attempt %d at %s failed", delivery["attempt"], delivery["id"])
                path, request = "/nack", {**receipts, "error": f"{type(error).__name__}: {error}"[:2000]}
            if lost.is_set():
                log.warning("The lease on %s was lost, so it will be delivered again.", delivery["id"])
                return
            try:
                self._retrying(lambda: self._post(path, request))
            except FAILURES as error:
                log.warning("%s may be delivered again: %s", delivery["id"], error)

    @contextlib.contextmanager
    def _renewing(self, receipts, lease):
        done, lost = threading.Event(), threading.Event()

        def renew():
            ends = time.monotonic() + lease
            while not done.wait(lease / 4):
                asked = time.monotonic()
                try:
                    self._post("/renew", {**receipts, "lease": f"{lease}s"}, timeout=lease / 2)
                    ends = asked + lease
                except FAILURES as error:
                    if not is_passing(error) or time.monotonic() >= ends:
                        lost.set()
                        return

        threading.Thread(target=renew, daemon=True).start()
        try:
            yield lost
        finally:
            done.set()

    def _retrying(self, call):
        deadline, pause = time.monotonic() + self._patience, 0.1
        while True:
            try:
                return call()
            except FAILURES as error:
                if not is_passing(error) or time.monotonic() >= deadline:
                    raise
                log.warning("Trying again: %s", error)
            time.sleep(random.uniform(pause / 2, pause))
            pause = min(2 * pause, 5)

    def _post(self, path, request, **options):
        return self._exchange(path, json.dumps(request).encode(), {"Content-Type": "application/json"}, **options)

    def _exchange(self, path, body, headers, **options):
        with self._request("POST", path, body, headers, **options) as response:
            return json.load(response)

    @contextlib.contextmanager
    def _request(self, method, path, body=None, headers=None, timeout=60):
        connect = http.client.HTTPSConnection if self._url.scheme == "https" else http.client.HTTPConnection
        with contextlib.closing(connect(self._url.netloc, timeout=timeout, blocksize=CHUNK)) as connection:
            headers = {"Authorization": f"Bearer {self._token}", **(headers or {})}
            connection.connect()
            # The daemon may refuse an upload before its end, and then its reply says why.
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                connection.request(method, f"{self._url.path.rstrip('/')}/v1{path}", body, headers)
            response = connection.getresponse()
            if response.status != 200:
                raise SpoolgcError(response.status, response.read())
            yield response


def from_environment():
    """A client of the daemon at SPOOLGC_URL, with the token in SPOOLGC_API_TOKEN."""
    for name in ("SPOOLGC_URL", "SPOOLGC_API_TOKEN"):
        if not os.environ.get(name):
            raise SystemExit(f"Set {name}.")
    return Client(os.environ["SPOOLGC_URL"], os.environ["SPOOLGC_API_TOKEN"])
