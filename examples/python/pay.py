#!/usr/bin/env python3
"""Pays once through rpcprobe serve, with only the standard library.

    RPCPROBE_TOKEN=... pay.py URL KEY FROM TO WEI

Run it again with the same KEY as often as you like: it pays nothing more.
It exits with 0 if the payment was mined. See docs/api.md.
"""

import http.client
import json
import os
import sys
import time
import urllib.error
import urllib.parse
import urllib.request

ATTEMPTS = 30
WAIT_SECONDS = 30
WAITS = 20


def request(method: str, url: str, body: dict | None = None) -> tuple[int, dict]:
    """Returns a reply's status and body. Every request here is safe to repeat."""
    headers = {
        "Authorization": "Bearer " + os.environ["RPCPROBE_TOKEN"],
        "Content-Type": "application/json",
    }
    data = None if body is None else json.dumps(body).encode()
    for _ in range(ATTEMPTS):
        try:
            asked = urllib.request.Request(url, data, headers, method=method)
            with urllib.request.urlopen(asked, timeout=WAIT_SECONDS + 30) as reply:
                return reply.status, json.load(reply)
        except urllib.error.HTTPError as refusal:
            failure = f"{refusal.code}: {refusal.read().decode()}"
            if refusal.code < 500 and refusal.code != 429:
                sys.exit(f"refused with {failure}")
        except (OSError, http.client.HTTPException) as lost:
            failure = str(lost)
        time.sleep(1)
    sys.exit(f"no answer ({failure}); it may still be paid, so run this again with the same key")


def pay(server: str, key: str, sender: str, to: str, wei: str) -> dict:
    """Submits the payment, and returns its entry once that has ended."""
    url = server.rstrip("/") + "/v1/outbox/" + urllib.parse.quote(key, safe="")
    request("PUT", url, {"from": sender, "to": to, "value": wei})
    for _ in range(WAITS):
        status, entry = request("GET", f"{url}/wait?timeout={WAIT_SECONDS}")
        if status == 200:
            return entry
        print("still", entry["state"], entry.get("reason", ""), file=sys.stderr)
    sys.exit("it has not ended and may still be paid, so run this again with the same key")


if __name__ == "__main__":
    if len(sys.argv) != 6 or "RPCPROBE_TOKEN" not in os.environ:
        sys.exit(__doc__)
    result = pay(*sys.argv[1:])
    print(result["state"], result.get("reason") or result["hash"])
    sys.exit(0 if result["state"] == "mined" else 1)
