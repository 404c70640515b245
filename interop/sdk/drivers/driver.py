"""Does the job on standard input with the Python client. drivers_test.go describes a job."""

import asyncio
import dataclasses
import json
import signal
import sys
import threading
from base64 import b64decode, b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import ProxyHandler, build_opener

import waybill

job = json.load(sys.stdin)
op, name, use_asyncio = job["op"], job["name"], sys.argv[1] == "asyncio"
THROWN = {"bug": KeyError, "timeout": TimeoutError, "refused": ConnectionRefusedError, "duplicate": waybill.Duplicate}
opener = build_opener(ProxyHandler({}))


def event_of(fields):
    plain = {k: fields[k] for k in ("type", "version", "content_type", "tombstone", "dedup_key", "priority") if k in fields}
    return waybill.Event(
        b64decode(fields.get("body", "")),
        key=b64decode(fields.get("key", "")),
        headers={k: b64decode(v) for k, v in fields.get("headers", {}).items()},
        delay=fields.get("delay_ms", 0) / 1000,
        ttl=fields["ttl_ms"] / 1000 if "ttl_ms" in fields else None,
        **plain,
    )


def exact(value):
    return b64encode(waybill.to_bytes(value)).decode()


def handle(d, out=None):
    seen = {k: getattr(d, k) for k in ("type", "version", "content_type", "tombstone", "idempotency_key", "attempt", "topic")}
    seen |= {"key": exact(d.key), "body": exact(d.body), "headers": {k: exact(v) for k, v in d.headers.items()}, "id": d.event_id}
    seen["time_ms"] = round(d.time.timestamp() * 1000) if d.time else 0
    with opener.open(job["control"], json.dumps(seen).encode()) as response:
        order = json.load(response)
    if order["copy_to"]:
        out.publish(order["copy_to"], waybill.Event(d.body, key=d.key, headers=d.headers, tombstone=d.tombstone))
    if order["fail"]:
        raise waybill.Failure(order["fail"], order["message"], retry_after=order["wait_ms"] / 1000)
    if order["throw"]:
        raise THROWN[order["throw"]](order["message"])


async def handle_async(*arguments):
    await asyncio.to_thread(handle, *arguments)


events = [event_of(fields) for fields in job["events"] or ()]
options = {"concurrency": job["concurrency"] or 1, "lease": job["lease_ms"] / 1000, "max_deliveries": job["max"] or None}


def call(client, handler, stop):
    """The two clients differ only in whether what this returns must be awaited."""
    if op in ("consume", "process"):
        return getattr(client, op)(name, handler, stop=stop, **options)
    if op == "transact":
        output = waybill.Output()
        output.publish("results", *events)
        return client.transact({name: job["receipts"]}, output)
    if op == "request":
        return client.request("PUT", waybill.path("v1", "topics", name), {"partitions": 3})
    return (client.publish_batch if op == "publish" else client.enqueue)(name, events)


def with_threads():
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    with waybill.Client(job["server"], secret=job["secret"]) as client:
        if op != "stream":
            return call(client, handle, stop)
        with client.publisher(name) as publisher:
            sent = [publisher.send(event) for event in events]
        return [pending.result() for pending in sent]


async def with_asyncio():
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    async with waybill.AsyncClient(job["server"], secret=job["secret"]) as client:
        if op != "stream":
            try:
                return await call(client, handle_async, asyncio.Event())
            except asyncio.CancelledError:
                return None
        async with client.publisher(name) as publisher:
            sent = [await publisher.send(event) for event in events]
        return [await pending.result() for pending in sent]


class Endpoint(BaseHTTPRequestHandler):
    def do_POST(self):
        verifier = waybill.Verifier("an old secret", job["secret"])
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if use_asyncio:
            answer = asyncio.run(verifier.answer_async(self.headers, body, handle_async if len(body) % 2 else handle))
        else:
            answer = verifier.answer(self.headers, body, handle)
        self.send_response(answer.status)
        for header in answer.headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(answer.body.encode())


def serve():
    host, port = name.split(":")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        ThreadingHTTPServer((host, int(port)), Endpoint).serve_forever()
    except KeyboardInterrupt:
        return


try:
    result = serve() if op == "serve" else asyncio.run(with_asyncio()) if use_asyncio else with_threads()
except waybill.WaybillError as error:
    result = {"error": str(error), "status": error.status}
json.dump({"placements": result} if isinstance(result, list) else result or {}, sys.stdout, default=dataclasses.asdict)
