// Publishes one receipt for each shipped order. It needs no database: the receipt and the ack are one commit.

import { Client, type Delivery, Failure, type Output } from "waybill-client";

interface Order {
  id: number;
  cents: number;
}

function orderOf(delivery: Delivery): Order {
  try {
    return JSON.parse(delivery.body.toString()) as Order;
  } catch (error) {
    throw new Failure("invalid_payload", String(error));
  }
}

function writeReceipt(delivery: Delivery, output: Output): void {
  const { id, cents } = orderOf(delivery);
  output.publish("shop.mail", { key: delivery.key, type: "receipt", body: `Order ${id} has shipped, for $${(cents / 100).toFixed(2)}.` });
  if (id % 5 === 0 && delivery.attempt === 1) throw new Failure("unavailable", "failed on purpose, so this receipt is dropped");
}

const stop = new AbortController();
for (const ending of ["SIGINT", "SIGTERM"]) process.once(ending, () => stop.abort());

await new Client(process.env.WAYBILL_SERVER).process("shop.receipts", writeReceipt, { concurrency: 4, signal: stop.signal });
