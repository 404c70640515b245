// Checks what only the TypeScript client has. The server's URL is in WAYBILL_SERVER.
import assert from "node:assert/strict";
import { setTimeout } from "node:timers/promises";

import { Client } from "waybill-client";

const client = new Client(process.env.WAYBILL_SERVER);

async function withOneEvent(name, check) {
  await client.request("PUT", `/v1/subscriptions/${name}`);
  await client.enqueue(name, [{ body: "work" }]);
  await check(name, async () => (await client.request("GET", `/v1/subscriptions/${name}`)).stats);
}

function stopDuring(name, handler) {
  const stop = new AbortController();
  return client.consume(name, (_, signal) => (stop.abort(), handler(signal)), { signal: stop.signal, graceMs: 0, onError() {} });
}

await withOneEvent("aborted", async (name, stats) => {
  await stopDuring(name, (signal) => setTimeout(60_000, undefined, { signal }));
  assert.deepEqual((await stats()).failures, { timeout: 1 });
});

await withOneEvent("stuck", async (name, stats) => {
  await assert.rejects(stopDuring(name, () => new Promise(() => {})), /still running/);
  assert.equal((await stats()).delivered, 0);
});

await withOneEvent("own-loop", async (name) => {
  const receipts = (await client.receive(name, { waitMs: 10_000 })).map((delivery) => delivery.receipt);
  assert.deepEqual([...(await client.extend(name, receipts, 60_000)), ...(await client.release(name, receipts))], [true, true]);
  assert.deepEqual(await client.ack(name, receipts), [false]);
});

await withOneEvent("bad-input", async (name, stats) => {
  const events = ["text", { body: { a: 1 } }, { dedup_key: "a" }, { priority: 256 }, { delayMs: -1 }, { key: 7 }, { body: "x", tombstone: true }];
  for (const event of events) await assert.rejects(client.enqueue(name, [event]), /TypeError|RangeError/);
  assert.equal((await stats()).pending, 1);
});
