// Does the job on standard input with the TypeScript client. drivers_test.go describes a job.
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

import { Client, Duplicate, Failure, Output, path, toBytes, Verifier, WaybillError } from "waybill-client";

const job = await json(process.stdin);
const client = new Client(job.server, { secret: job.secret });
const stop = new AbortController();
process.once("SIGTERM", () => stop.abort());

const bytes = (text = "") => Buffer.from(text, "base64");
const exact = (value) => toBytes(value).toString("base64");
const mapValues = (object, convert) => Object.fromEntries(Object.entries(object).map(([name, value]) => [name, convert(value)]));

const events = (job.events ?? []).map((e) => ({
  key: bytes(e.key),
  body: bytes(e.body),
  headers: mapValues(e.headers ?? {}, bytes),
  type: e.type,
  version: e.version,
  contentType: e.content_type,
  tombstone: e.tombstone,
  dedupKey: e.dedup_key,
  priority: e.priority,
  delayMs: e.delay_ms,
  ttlMs: e.ttl_ms,
}));

const thrown = {
  bug: (message) => new TypeError(message),
  timeout: (message) => new DOMException(message, "TimeoutError"),
  refused: (message) => new TypeError("fetch failed", { cause: Object.assign(new Error(message), { code: "ECONNREFUSED" }) }),
  duplicate: () => new Duplicate(),
};

async function handle(d, output) {
  const { type, version, tombstone, attempt, topic } = d;
  const seen = { type, version, tombstone, attempt, topic, key: exact(d.key), body: exact(d.body), headers: mapValues(d.headers, exact) };
  Object.assign(seen, { id: d.eventId, idempotency_key: d.idempotencyKey, content_type: d.contentType, time_ms: d.time?.getTime() });
  const order = await (await fetch(job.control, { method: "POST", body: JSON.stringify(seen) })).json();
  if (order.copy_to) output.publish(order.copy_to, { key: d.key, body: d.body, headers: d.headers, tombstone });
  if (order.fail) throw new Failure(order.fail, order.message, { retryAfterMs: order.wait_ms });
  if (order.throw) throw thrown[order.throw](order.message);
}

const options = { concurrency: job.concurrency || 1, leaseMs: job.lease_ms, maxDeliveries: job.max || undefined, signal: stop.signal };

const ops = {
  publish: async () => ({ placements: await client.publishBatch(job.name, events) }),
  enqueue: async () => ({ placements: await client.enqueue(job.name, events) }),
  transact: () => client.transact({ acks: { [job.name]: job.receipts }, output: new Output().publish("results", ...events) }),
  request: () => client.request("PUT", path("v1", "topics", job.name), { partitions: 3 }),
  consume: () => client.consume(job.name, handle, options),
  process: () => client.process(job.name, handle, options),
  async stream() {
    const publisher = client.publisher(job.name);
    for (const event of events.slice(0, -1)) await publisher.send(event);
    const placements = [await publisher.publish(events.at(-1))];
    await publisher.close();
    return { placements };
  },
  async serve() {
    const [host, port] = job.name.split(":");
    const server = createServer(new Verifier("an old secret", job.secret).endpoint(handle)).listen(port, host);
    await once(stop.signal, "abort");
    server.close().closeAllConnections();
  },
};

try {
  console.log(JSON.stringify((await ops[job.op]()) ?? {}));
} catch (error) {
  if (!(error instanceof WaybillError)) throw error;
  console.log(JSON.stringify({ error: error.message, status: error.status }));
}
