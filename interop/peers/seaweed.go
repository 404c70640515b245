package peers

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	"waybill/internal/store/archive"
	"waybill/internal/store/archive/faulty"
	"waybill/interop/harness"
)

// SeaweedURL names an archive in a Seaweed's bucket.
const SeaweedURL = "s3://waybill/test"

const (
	seaweedKey      = "test"
	seaweedIdentity = `{"identities": [{"name": "test", "credentials": [{"accessKey": "test", "secretKey": "test"}], "actions": ["Admin", "Read", "Write", "List"]}]}`
)

// Seaweed is SeaweedFS, installed by install/seaweedfs.sh. It is a real S3 server, and checks signatures.
type Seaweed struct {
	// Process has Stop and Kill.
	*harness.Process
	// Endpoint is on loopback.
	Endpoint string
	dir      string
}

// StartSeaweed returns a server whose bucket takes objects. ctx bounds only the start. The caller must Close it.
func StartSeaweed(ctx context.Context) (*Seaweed, error) {
	program, err := harness.Tool("seaweedfs", "bin", "weed")
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "seaweed-")
	if err != nil {
		return nil, err
	}
	s3Port, identities := strconv.Itoa(harness.FreePort()), filepath.Join(dir, "s3.json")
	s := &Seaweed{Endpoint: "http://127.0.0.1:" + s3Port, dir: dir}
	cmd := exec.Command(program, "-logtostderr", "server", "-dir="+dir, "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false",
		"-master.volumeSizeLimitMB=2048", "-volume.max=32", "-volume.minFreeSpace=0", "-filer", "-filer.localSocket="+filepath.Join(dir, "filer.sock"),
		"-s3", "-s3.ip.bind=127.0.0.1", "-s3.port="+s3Port, "-s3.port.iceberg=0", "-s3.config="+identities, "-s3.localSocket="+filepath.Join(dir, "s3.sock"))
	for _, flag := range []string{"master.port", "master.port.grpc", "volume.port", "volume.port.grpc", "filer.port", "filer.port.grpc", "s3.port.grpc"} {
		cmd.Args = append(cmd.Args, fmt.Sprintf("-%s=%d", flag, harness.FreePort()))
	}
	cmd.Dir, cmd.Env = dir, AWSEnv(dir, "", "")
	if err = os.WriteFile(identities, []byte(seaweedIdentity), 0o600); err == nil {
		s.Process, err = harness.StartProcess(cmd, filepath.Join(dir, "seaweed.log"))
	}
	if err == nil {
		// An administrator's first put makes the bucket.
		err = s.Await(ctx, func() error {
			bucket, err := s.Bucket(ctx, "s3://waybill/ready", s.Endpoint)
			if err != nil {
				return err
			}
			return bucket.Put(ctx, "probe", make([]byte, 64<<10))
		})
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Bucket opens an archive at the server's own endpoint, or at a front's.
func (*Seaweed) Bucket(ctx context.Context, url, endpoint string) (*archive.Bucket, error) {
	return archive.Open(ctx, url, archive.Options{Endpoint: endpoint, AccessKey: seaweedKey, SecretKey: seaweedKey})
}

// Env holds the variables by which a program reaches that endpoint, and no other.
func (*Seaweed) Env(endpoint string) []string {
	return []string{
		"AWS_ENDPOINT_URL=" + endpoint, "AWS_ENDPOINT_URL_S3=" + endpoint, "AWS_REGION=us-east-1",
		"AWS_ACCESS_KEY_ID=" + seaweedKey, "AWS_SECRET_ACCESS_KEY=" + seaweedKey, "AWS_SESSION_TOKEN=", "AWS_EC2_METADATA_DISABLED=true",
	}
}

// Front starts, on loopback, a way to the server that can be made to misbehave.
func (s *Seaweed) Front() (_ *faulty.Front, endpoint string, stop func()) {
	behind, _ := url.Parse(s.Endpoint) // It is of our own making.
	front := faulty.Proxy(behind)
	server := httptest.NewServer(front)
	return front, server.URL, func() {
		front.Set(faulty.None)
		server.Close()
	}
}

// Close kills the server and removes its objects.
func (s *Seaweed) Close() error {
	if s.Process != nil {
		s.Kill()
	}
	return os.RemoveAll(s.dir)
}
