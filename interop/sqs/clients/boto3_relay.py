"""Makes the calls that it reads, one JSON object a line, with boto3, at the endpoint given as the only argument."""

import base64
import json
import sys

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError
from botocore.parsers import ResponseParserError


def with_bytes(value):
    if "BinaryValue" in value:
        value["BinaryValue"] = base64.b64decode(value["BinaryValue"])
    return value


def main():
    config = Config(retries={"total_max_attempts": 1})
    clients = {name: boto3.client(name, endpoint_url=sys.argv[1], config=config) for name in ("sns", "sqs")}
    for line in sys.stdin:
        call = json.loads(line, object_hook=with_bytes)
        client = clients[call["service"]]
        [method] = [name for name, action in client.meta.method_to_api_mapping.items() if action == call["action"]]
        try:
            answer = {"result": getattr(client, method)(**(call["parameters"] or {}))}
        except ClientError as refusal:
            answer = {"refusal": refusal.response["Error"]}
        except ResponseParserError as garbled:
            answer = {"refusal": {"Code": "unreadable", "Message": str(garbled)}}
        print(json.dumps(answer, default=lambda raw: base64.b64encode(raw).decode()), flush=True)


main()
