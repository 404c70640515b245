package peers

import (
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"

	"waybill/interop/harness"
)

// Moto is moto's imitation of AWS, installed by install/sqs.sh. It takes any credentials, and
// keeps its queues in memory.
type Moto struct {
	// Process has Stop and Kill.
	*harness.Process
	// Addr is on loopback.
	Addr string
}

// StartMoto starts a server that writes its log in dir, and returns once it takes connections.
// ctx bounds only the start.
func StartMoto(ctx context.Context, dir string) (*Moto, error) {
	program, err := harness.Tool("sqs", "venv", "bin", "moto_server")
	if err != nil {
		return nil, err
	}
	m := &Moto{Addr: harness.FreeAddr()}
	host, port, _ := net.SplitHostPort(m.Addr)
	cmd := exec.Command(program, "--host", host, "--port", port)
	cmd.Env = AWSEnv(dir, "any", "any")
	if m.Process, err = harness.StartProcess(cmd, filepath.Join(dir, "moto.log")); err != nil {
		return nil, err
	}
	if err := m.AwaitPort(ctx, m.Addr); err != nil {
		m.Kill()
		return nil, err
	}
	return m, nil
}

// URL is the endpoint to give an SDK.
func (m *Moto) URL() string { return "http://" + m.Addr }

// AWSEnv is the whole environment for a program that uses an AWS SDK. It keeps the program from
// finding the developer's profiles, or asking the machine for credentials.
func AWSEnv(home, accessKey, secret string) []string {
	return []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + home, "LANG=C.UTF-8", "AWS_PAGER=",
		"AWS_ACCESS_KEY_ID=" + accessKey, "AWS_SECRET_ACCESS_KEY=" + secret,
		"AWS_REGION=us-east-1", "AWS_DEFAULT_REGION=us-east-1", "AWS_EC2_METADATA_DISABLED=true",
	}
}
