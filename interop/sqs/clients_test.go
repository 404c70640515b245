package sqs_test

import (
	"encoding/json"
	"os/exec"
	"strings"
	"testing"
)

func TestBoto3(t *testing.T) {
	s := start(t)
	if out, err := program(t, tool(t, "venv", "bin", "python"), "clients/boto3_client.py", s.endpoint).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

func node(t *testing.T, args ...string) *exec.Cmd {
	cmd := program(t, "node", append([]string{"clients/consumer.cjs"}, args...)...)
	cmd.Env = append(cmd.Env, "NODE_PATH="+tool(t, "node_modules"))
	return cmd
}

func TestJavaScriptConsumer(t *testing.T) {
	s := start(t)
	if out, err := node(t, s.endpoint).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	session(t, s.endpoint).Open("node.fifo").WantCounts(0, 0, 0)
}

// TestQueryCommandLine uses Debian's AWS command line, which is older than the JSON protocol.
func TestQueryCommandLine(t *testing.T) {
	s := start(t)
	check := session(t, s.endpoint)
	command := func(args ...string) *exec.Cmd {
		return program(t, "/usr/bin/aws", append([]string{"--endpoint-url", s.endpoint, "--output", "json", "sqs"}, args...)...)
	}
	// aws gives the part of the answer that a JMESPath query selects, as compact JSON.
	aws := func(query string, args ...string) string {
		t.Helper()
		out, err := command(append(args, "--query", query)...).CombinedOutput()
		var answer any
		if err != nil || len(out) > 0 && json.Unmarshal(out, &answer) != nil {
			t.Fatalf("aws sqs %v: %v\n%s", args, err, out)
		}
		compact, _ := json.Marshal(answer)
		return string(compact)
	}

	out, _ := command("get-queue-url", "--queue-name", "absent", "--debug").CombinedOutput()
	for _, want := range []string{"'Action': 'GetQueueUrl'", "An error occurred (AWS.SimpleQueueService.NonExistentQueue)"} {
		check.Equal("the log shows "+want, strings.Contains(string(out), want), true)
	}

	url := strings.Trim(aws("QueueUrl", "create-queue", "--queue-name", "cli.fifo", "--tags", "team=a b",
		"--attributes", "FifoQueue=true,ContentBasedDeduplication=true"), `"`)
	on := func(query, action string, args ...string) string {
		t.Helper()
		return aws(query, append([]string{action, "--queue-url", url}, args...)...)
	}
	check.Equal("queues", aws("QueueUrls", "list-queues"), `["`+url+`"]`)
	check.Equal("tags", on("Tags", "list-queue-tags"), `{"team":"a b"}`)
	on("@", "set-queue-attributes", "--attributes", "VisibilityTimeout=600")

	check.Equal("batch", on("[Successful[].Id, Failed[].[Id, Code, SenderFault]]", "send-message-batch", "--entries", `[
		{"Id": "a", "MessageBody": "é 🚚+\r\n", "MessageGroupId": "g", "MessageAttributes": {"timestamp": {"DataType": "Number", "StringValue": "1493147359900"}}},
		{"Id": "b", "MessageBody": "delayed", "MessageGroupId": "g", "DelaySeconds": 1},
		{"Id": "c", "MessageBody": "second", "MessageGroupId": "g", "MessageAttributes": {"raw": {"DataType": "Binary", "BinaryValue": "AP8="}}}]`),
		`[["a","c"],[["b","InvalidParameterValue",true]]]`)

	var got []struct {
		Body, ReceiptHandle, MD5OfMessageAttributes string
		Attributes                                  map[string]string
		MessageAttributes                           map[string]map[string]string
	}
	check.OK(json.Unmarshal([]byte(on("Messages", "receive-message", "--max-number-of-messages", "10",
		"--attribute-names", "All", "--message-attribute-names", "All")), &got))
	check.Equal("messages", len(got), 2)
	check.Equal("contents", []string{got[0].Body, got[0].MD5OfMessageAttributes, got[1].Attributes["MessageGroupId"], got[1].MessageAttributes["raw"]["BinaryValue"]},
		[]string{"é 🚚+\r\n", "235c5c510d26fb653d073faed50ae77c", "g", "AP8="})

	check.Equal("deleted", on("Successful[].Id", "delete-message-batch", "--entries", "Id=a,ReceiptHandle="+got[0].ReceiptHandle), `["a"]`)
	check.Equal("released", on("Successful[].Id", "change-message-visibility-batch",
		"--entries", "Id=c,VisibilityTimeout=0,ReceiptHandle="+got[1].ReceiptHandle), `["c"]`)
	check.Equal("attributes", on("Attributes", "get-queue-attributes", "--attribute-names", "ApproximateNumberOfMessages", "VisibilityTimeout"),
		`{"ApproximateNumberOfMessages":"1","VisibilityTimeout":"600"}`)
	on("@", "delete-queue")
}
