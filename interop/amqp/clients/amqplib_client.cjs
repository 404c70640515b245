// Drives a broker with amqplib, and prints what it sees.
const amqp = require("amqplib");

async function take(channel, queue, options) {
  let deliver;
  const delivered = new Promise((resolve) => (deliver = resolve));
  const { consumerTag } = await channel.consume(queue, deliver, options);
  const message = await delivered;
  await channel.cancel(consumerTag);
  return message;
}

async function bulk(channel) {
  const total = 2000;
  const { queue } = await channel.assertQueue("amqplib.bulk", { durable: true });
  for (let n = 0; n < total; n++) {
    channel.sendToQueue(queue, Buffer.alloc(1000), { persistent: true, headers: { n } });
  }
  await channel.waitForConfirms();
  await channel.prefetch(50);
  let inOrder = 0;
  await new Promise((resolve) =>
    channel.consume(queue, (message) => {
      channel.ack(message);
      const { n } = message.properties.headers;
      inOrder += n === inOrder ? 1 : 0;
      if (n === total - 1) resolve();
    }),
  );
  console.log("in order:", inOrder);
}

async function deadLetter(channel) {
  await channel.assertExchange("amqplib.dead", "fanout");
  await channel.assertQueue("amqplib.dead");
  await channel.bindQueue("amqplib.dead", "amqplib.dead", "");
  await channel.assertQueue("amqplib.work", { deadLetterExchange: "amqplib.dead", messageTtl: 600000 });
  channel.sendToQueue("amqplib.work", Buffer.from("m"));
  channel.reject(await take(channel, "amqplib.work"), false);
  const [death] = (await take(channel, "amqplib.dead")).properties.headers["x-death"];
  console.log("dead letter:", death.queue, death.reason, death.count);
}

async function call(channel) {
  const replyTo = "amq.rabbitmq.reply-to";
  const { queue } = await channel.assertQueue("", { exclusive: true });
  await channel.consume(
    queue,
    ({ content, properties }) => channel.sendToQueue(properties.replyTo, Buffer.from(`${content}!`)),
    { noAck: true },
  );
  const answer = take(channel, replyTo, { noAck: true });
  channel.sendToQueue(queue, Buffer.from("hello"), { replyTo });
  console.log("answer:", String((await answer).content));
}

// slowDown blocks after each of a socket's next writes, so that even a busy server answers while
// the client is still writing and has not read.
function slowDown(socket) {
  const write = socket.write.bind(socket);
  let pauses = 10;
  socket.write = (...args) => {
    const hasRoom = write(...args);
    if (pauses-- > 0) {
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 30);
    }
    return hasRoom;
  };
}

// amqplib sends connection.close ahead of what its channels still have to send.
async function closeWhilePublishing() {
  const rounds = 3;
  let closed = 0;
  for (let round = 0; round < rounds; round++) {
    const connection = await amqp.connect(process.argv[2]);
    // A reset comes as an error. In this version it also ends close(), so that alone proves nothing.
    connection.on("error", (error) => console.log(error.message));
    const channel = await connection.createChannel();
    slowDown(connection.connection.stream);
    for (let n = 0; n < 300; n++) {
      channel.sendToQueue("amqplib.nowhere", Buffer.alloc(1000));
    }
    const patience = new Promise((resolve) => setTimeout(resolve, 10000, 0).unref());
    closed += await Promise.race([connection.close().then(() => 1), patience]);
  }
  console.log("closed:", closed);
}

async function main() {
  const connection = await amqp.connect(process.argv[2]);
  for (const step of [bulk, deadLetter, call]) {
    const channel = await connection.createConfirmChannel();
    await step(channel);
    await channel.close();
  }
  await connection.close();
  await closeWhilePublishing();
}

main();
