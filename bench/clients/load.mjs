// One side of the comparison "typescript": load.mjs LIBRARY ROLE URL QUEUE COUNT.
import { randomBytes } from "node:crypto";
import { text } from "node:stream/consumers";

import amqp from "amqplib";
import { Client } from "waybill-client";

const [WINDOW, ACK_EVERY, BODY_BYTES] = [2000, 200, 1024];
const [library, role, url, queue] = process.argv.slice(2);
const count = Number(process.argv[6]);
const padding = randomBytes(BODY_BYTES);
const seen = new Set();

function bodyOf(number) {
  const body = Buffer.from(padding);
  body.writeUInt32BE(number);
  return body;
}

function take(body) {
  if (body.length === BODY_BYTES) seen.add(body.readUInt32BE());
}

const loads = {
  waybill: {
    async publish() {
      const publisher = new Client(url).publisher(queue, { bufferBytes: WINDOW * BODY_BYTES });
      for (let number = 0; number < count; number++) await publisher.send({ body: bodyOf(number) });
      await publisher.close();
    },
    consume: () => new Client(url).consume(queue, (delivery) => take(delivery.body), { prefetch: WINDOW, maxDeliveries: count }),
  },
  amqplib: {
    async publish() {
      const connection = await amqp.connect(url, { noDelay: true });
      const channel = await connection.createConfirmChannel();
      await new Promise((resolve, reject) => {
        let [sent, confirmed] = [0, 0];
        const send = () => channel.sendToQueue(queue, bodyOf(sent++), { persistent: true }, onConfirm);
        function onConfirm(error) {
          if (error) reject(error);
          else if (++confirmed === count) resolve();
          else if (sent < count) send();
        }
        while (sent < Math.min(WINDOW, count)) send();
      });
      await connection.close();
    },
    async consume() {
      const connection = await amqp.connect(url, { noDelay: true });
      const channel = await connection.createChannel();
      await channel.prefetch(WINDOW);
      await new Promise((resolve) => {
        channel.consume(queue, (message) => {
          take(message.content);
          const tag = message.fields.deliveryTag;
          if (tag % ACK_EVERY === 0 || tag === count) channel.ack(message, true);
          if (tag === count) resolve();
        });
      });
      // The answer to this comes after the broker has read the last ack.
      await channel.close();
      await connection.close();
    },
  },
};

console.log("ready");
await text(process.stdin);
await loads[library][role]();
if (role === "consume" && seen.size !== count) throw new Error(`${seen.size} of ${count} messages arrived`);
console.log("done");
