// Package sqs_test drives the built program with AWS's own clients.
package sqs_test

import (
	"os/exec"
	"testing"
	"time"

	"waybill/internal/door/sqs/sqstest"
	"waybill/interop/harness"
	"waybill/interop/peers"
)

// The server has a user, so that it checks every client's signatures.
const (
	accessKey = "tester"
	secret    = "secret/with+signs=0123456789"
	settings  = "users:\n  - {name: " + accessKey + ", secret: \"" + secret + "\", roles: [admin]}\n"
)

type server struct {
	*harness.Waybill
	endpoint string
}

func start(t *testing.T) server {
	t.Parallel()
	w := harness.StartForTest(t, harness.Options{Settings: settings})
	return server{w, "http://" + w.SQS}
}

func session(t sqstest.T, endpoint string) *sqstest.Session {
	// The margin is for an endpoint that rounds its deadlines up.
	pass := func(d time.Duration) { time.Sleep(d + 50*time.Millisecond) }
	return &sqstest.Session{T: t, Client: sqstest.NewClient(endpoint, accessKey, secret), Pass: pass}
}

// program prepares one of the clients that install/sqs.sh provides.
func program(t *testing.T, path string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), path, args...)
	cmd.Env = peers.AWSEnv(t.TempDir(), accessKey, secret)
	return cmd
}

func tool(t *testing.T, elem ...string) string {
	path, err := harness.Tool(append([]string{"sqs"}, elem...)...)
	if err != nil {
		t.Fatal(err)
	}
	return path
}
