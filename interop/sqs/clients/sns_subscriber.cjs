// An HTTP subscriber as AWS's documentation would have it: it verifies each message with AWS's own
// validator, and confirms by visiting the link. It prints its URL, and then a line for each message.
// The only argument is the HOST:PORT that certificates and links may come from.
const http = require("node:http");
const https = require("node:https");
const MessageValidator = require("sns-validator");

const host = process.argv[2];
const validator = new MessageValidator(new RegExp(`^${host.replaceAll(".", "\\.")}$`));

const server = http.createServer(async (request, response) => {
  const body = Buffer.concat(await request.toArray()).toString();
  validator.validate(body, (error, message) => {
    const report = (verdict) => {
      console.log(verdict);
      response.end();
    };
    if (error) {
      report(`refused: ${error.message}`);
    } else if (message.Type === "SubscriptionConfirmation" && new URL(message.SubscribeURL).host === host) {
      https.get(message.SubscribeURL, (answer) => report(`confirmed: ${answer.resume().statusCode}`));
    } else {
      report(`version ${message.SignatureVersion}: ${JSON.stringify(message.Message)}`);
    }
  });
});
server.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}/`));
