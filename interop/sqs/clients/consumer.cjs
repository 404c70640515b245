// Uses an SQS endpoint as a Node program would: consumer.cjs ENDPOINT [QUEUE_URL].
// With a queue it takes one batch, says so, and never finishes it.
const assert = require("node:assert/strict");
const console = require("node:console");
const process = require("node:process");
const { setInterval } = require("node:timers");
const { SQS, QueueDoesNotExist } = require("@aws-sdk/client-sqs");
const { Consumer } = require("sqs-consumer");

const [endpoint, stuckQueueUrl] = process.argv.slice(2);
const sqs = new SQS({ endpoint });

function holdOneBatch() {
  Consumer.create({
    sqs,
    queueUrl: stuckQueueUrl,
    batchSize: 2,
    visibilityTimeout: 2,
    heartbeatInterval: 1,
    handleMessageBatch(messages) {
      console.log(`holding ${messages.map((m) => m.Body).join(" ")}`);
      return new Promise(() => setInterval(() => {}, 1000));
    },
  }).start();
}

async function retriesInOrder() {
  await assert.rejects(sqs.getQueueUrl({ QueueName: "absent" }), QueueDoesNotExist);
  const { QueueUrl } = await sqs.createQueue({
    QueueName: "node.fifo",
    Attributes: { FifoQueue: "true", ContentBasedDeduplication: "true", VisibilityTimeout: "600" },
  });
  await sqs.sendMessageBatch({
    QueueUrl,
    Entries: ["one", "two", "three"].map((body) => ({
      Id: body,
      MessageBody: `${body} 🚚`,
      MessageGroupId: "g",
      MessageAttributes: { raw: { DataType: "Binary", BinaryValue: Uint8Array.of(0, 255) } },
    })),
  });

  const seen = [];
  const consumer = Consumer.create({
    sqs,
    queueUrl: QueueUrl,
    terminateVisibilityTimeout: true,
    suppressFifoWarning: true,
    messageAttributeNames: ["All"],
    messageSystemAttributeNames: ["ApproximateReceiveCount"],
    async handleMessage(message) {
      const count = message.Attributes.ApproximateReceiveCount;
      seen.push(`${message.Body} ${count} ${message.MessageAttributes.raw.BinaryValue.join()}`);
      if (message.Body.startsWith("two") && count === "1") {
        throw new Error("the first attempt fails");
      }
      return message;
    },
  });
  await new Promise((resolve, reject) => {
    consumer.on("error", reject);
    consumer.on("message_processed", (message) => message.Body.startsWith("three") && resolve());
    consumer.start();
  });
  consumer.stop({ abort: true });
  assert.deepEqual(seen, ["one 🚚 1 0,255", "two 🚚 1 0,255", "two 🚚 2 0,255", "three 🚚 1 0,255"]);
}

if (stuckQueueUrl) {
  holdOneBatch();
} else {
  retriesInOrder().then(() => sqs.destroy());
}
