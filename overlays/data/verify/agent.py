"""Acts in a guest for kbake, which is at the other end of the standard input and output.

It says {"booted": true} once. Each request and each reply is then a line of JSON with an "id".
It is one process that stays, because an emulated guest takes long to start another.
"""

from __future__ import annotations

import http.client
import json
import ssl
import subprocess
import sys
import threading
from typing import Any

Message = dict[str, Any]

speaking = threading.Lock()
# Connections are reused, because a TLS handshake takes longer than a request.
idle_connections: list[http.client.HTTPSConnection] = []


def say(message: Message) -> None:
    with speaking:
        print(json.dumps(message), flush=True)


def text(content: bytes) -> str:
    return content.decode(errors="replace")


def run(command: list[str], stdin: str) -> Message:
    done = subprocess.run(command, input=stdin.encode(), capture_output=True, check=False)
    return {"status": done.returncode, "output": text(done.stdout), "errors": text(done.stderr)}


def connect(port: int, identity: str) -> http.client.HTTPSConnection:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # The server is on this very machine.
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    context.load_cert_chain(identity)
    return http.client.HTTPSConnection("127.0.0.1", port, timeout=120, context=context)


def https(port: int, identity: str, method: str, path: str, body: str) -> Message:
    try:
        connection = idle_connections.pop()
    except IndexError:
        connection = connect(port, identity)
    try:
        return exchange(connection, method, path, body)
    except (ConnectionError, ssl.SSLError):
        # The server closes a connection that has been idle for long.
        return exchange(connect(port, identity), method, path, body)


def exchange(connection: http.client.HTTPSConnection, method: str, path: str, body: str) -> Message:
    connection.request(method, path, body.encode() or None, {"Content-Type": "application/json"})
    response = connection.getresponse()
    reply = {"status": response.status, "output": text(response.read())}
    idle_connections.append(connection)
    return reply


def answer(request: Message) -> None:
    try:
        reply = run(**request["run"]) if "run" in request else https(**request["https"])
    except (OSError, ValueError, http.client.HTTPException) as error:
        reply = {"status": -1, "errors": str(error)}
    say({"id": request["id"], **reply})


def main() -> None:
    say({"booted": True})
    for line in sys.stdin.buffer:
        threading.Thread(target=answer, args=(json.loads(line),), daemon=True).start()


if __name__ == "__main__":
    main()
