// Package archivetest gives a test an S3 bucket in memory, on loopback, with a front that can misbehave.
package archivetest

import (
	"context"
	"net/http/httptest"
	"testing"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	"waybill/internal/store/archive"
	"waybill/internal/store/archive/faulty"
)

// URL names the archive in every test server.
const URL = "s3://waybill/test"

// Server lasts until its test ends.
type Server struct {
	*faulty.Front
	t testing.TB
	// Access reaches the server through its front.
	Access archive.Options
	// Direct goes round the front, so that a test can look at the objects during a fault.
	Direct *archive.Bucket
}

// Start returns a server with an empty bucket.
func Start(t testing.TB) *Server {
	backend := s3mem.New()
	if err := backend.CreateBucket("waybill"); err != nil {
		t.Fatal(err)
	}
	s3 := gofakes3.New(backend).Server()
	s := &Server{Front: faulty.New(s3), t: t}
	front, direct := httptest.NewServer(s.Front), httptest.NewServer(s3)
	t.Cleanup(func() {
		s.Set(faulty.None)
		front.Close()
		direct.Close()
	})
	s.Access = archive.Options{Endpoint: direct.URL, AccessKey: "test", SecretKey: "test"}
	s.Direct = s.Open()
	s.Access.Endpoint = front.URL
	return s
}

// Open returns the bucket as a server would see it.
func (s *Server) Open() *archive.Bucket {
	bucket, err := archive.Open(context.Background(), URL, s.Access)
	if err != nil {
		s.t.Fatal(err)
	}
	return bucket
}

// Env holds the variables by which another process reaches this server, and no other.
func (s *Server) Env() []string {
	return []string{
		"AWS_ENDPOINT_URL=" + s.Access.Endpoint, "AWS_ENDPOINT_URL_S3=" + s.Access.Endpoint, "AWS_REGION=us-east-1",
		"AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=test", "AWS_EC2_METADATA_DISABLED=true",
	}
}

// Objects returns the content of each object, by name.
func (s *Server) Objects() map[string][]byte {
	ctx, all := context.Background(), map[string][]byte{}
	err := s.Direct.List(ctx, "", func(o archive.Object) error {
		// It may have been deleted since the list.
		if content, err := s.Direct.Get(ctx, o.Name, 1<<30, nil); err == nil {
			all[o.Name] = content
		}
		return nil
	})
	if err != nil {
		s.t.Fatal(err)
	}
	return all
}
