// Usage: kafkajs.cjs ADDRESS TOPIC COUNT USER SECRET CA_FILE. See clients_test.go for what it prints.
const { readFileSync } = require("node:fs");
const { CompressionTypes, Kafka, Partitioners, logLevel } = require("kafkajs");

const [address, topic, count, username, password, authority] = process.argv.slice(2);
const kafka = new Kafka({
  brokers: [address],
  logLevel: logLevel.ERROR,
  connectionTimeout: 60_000,
  authenticationTimeout: 60_000,
  ssl: { ca: readFileSync(authority) },
  sasl: { mechanism: "scram-sha-512", username, password },
});

async function produce() {
  const producer = kafka.producer({ idempotent: true, createPartitioner: Partitioners.DefaultPartitioner });
  await producer.connect();
  for (const [codec, compression] of [["none", CompressionTypes.None], ["gzip", CompressionTypes.GZIP]]) {
    await producer.send({ topic, compression, messages: [{ key: codec, value: codec.repeat(100) }] });
  }
  await producer.disconnect();
}

async function consume() {
  const consumer = kafka.consumer({ groupId: topic, maxWaitTimeInMs: 100 });
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  let left = Number(count);
  await new Promise((done) => {
    consumer.on(consumer.events.END_BATCH_PROCESS, () => left === 0 && done());
    consumer.run({
      async eachMessage({ message }) {
        console.log(`record ${message.key} ${message.value}`);
        left--;
      },
    });
  });
  await consumer.disconnect();
}

produce().then(consume);
