"""Uses an SQS endpoint, given as the only argument, as a boto3 program would."""

import json
import sys
import unittest

import boto3
from botocore.exceptions import ClientError

ENDPOINT = sys.argv.pop()


class Boto3Test(unittest.TestCase):
    def setUp(self):
        self.client = boto3.client("sqs", endpoint_url=ENDPOINT)
        self.sqs = boto3.resource("sqs", endpoint_url=ENDPOINT)

    def test_round_trip(self):
        self.sqs.create_queue(QueueName="jobs", tags={"team": "billing"})
        queue = self.sqs.get_queue_by_name(QueueName="jobs")
        body = 'é 🚚 <&> "\r\n'
        attributes = {
            "count": {"DataType": "Number", "StringValue": "3"},
            "raw": {"DataType": "Binary.gzip", "BinaryValue": b"\x00\xff"},
        }
        sent = queue.send_message(MessageBody=body, MessageAttributes=attributes)
        [message] = queue.receive_messages(MessageAttributeNames=["All"], WaitTimeSeconds=20)
        self.assertEqual((message.message_id, message.body), (sent["MessageId"], body))
        self.assertEqual(message.message_attributes, attributes)
        message.delete()
        queue.reload()
        self.assertEqual(queue.attributes["ApproximateNumberOfMessagesNotVisible"], "0")
        self.assertEqual(self.client.list_queue_tags(QueueUrl=queue.url)["Tags"], {"team": "billing"})

    def test_fifo_batch_reaches_the_dead_letter_queue_in_order(self):
        fifo = {"FifoQueue": "true", "ContentBasedDeduplication": "true", "VisibilityTimeout": "600"}
        dead = self.sqs.create_queue(QueueName="dead.fifo", Attributes=fifo)
        policy = json.dumps({"deadLetterTargetArn": dead.attributes["QueueArn"], "maxReceiveCount": 1})
        queue = self.sqs.create_queue(QueueName="orders.fifo", Attributes={**fifo, "RedrivePolicy": policy})
        bodies = [f"order-{i}" for i in range(10)]
        queue.send_messages(Entries=[{"Id": b, "MessageBody": b, "MessageGroupId": "g"} for b in bodies])
        entries = [
            {"Id": m.body, "ReceiptHandle": m.receipt_handle, "VisibilityTimeout": 0}
            for m in queue.receive_messages(MaxNumberOfMessages=10)
        ]
        self.assertEqual(queue.change_message_visibility_batch(Entries=entries)["Failed"], [])
        for body in bodies:
            [message] = dead.receive_messages(WaitTimeSeconds=20)
            self.assertEqual(message.body, body)
            message.delete()
        self.assertEqual([q.url for q in dead.dead_letter_source_queues.all()], [queue.url])

    def test_errors_have_their_classes_and_codes(self):
        errors = self.client.exceptions
        with self.assertRaises(errors.QueueDoesNotExist) as caught:
            self.client.get_queue_url(QueueName="absent")
        self.assertEqual(caught.exception.response["Error"]["Code"], "AWS.SimpleQueueService.NonExistentQueue")
        url = self.client.create_queue(QueueName="errors")["QueueUrl"]
        with self.assertRaises(errors.QueueNameExists):
            self.client.create_queue(QueueName="errors", Attributes={"DelaySeconds": "1"})
        with self.assertRaises(errors.ReceiptHandleIsInvalid):
            self.client.delete_message(QueueUrl=url, ReceiptHandle="nonsense")
        with self.assertRaises(errors.InvalidMessageContents):
            self.client.send_message(QueueUrl=url, MessageBody="half a pair: \ud83d")

    def test_wrong_secret(self):
        key = boto3.Session().get_credentials().access_key
        client = boto3.client("sqs", endpoint_url=ENDPOINT, aws_access_key_id=key, aws_secret_access_key="wrong")
        with self.assertRaises(ClientError) as caught:
            client.list_queues()
        self.assertEqual(caught.exception.response["Error"]["Code"], "SignatureDoesNotMatch")


if __name__ == "__main__":
    unittest.main()
