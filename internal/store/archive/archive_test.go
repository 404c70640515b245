package archive_test

import (
	"bytes"
	"errors"
	"io/fs"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"waybill/internal/store/archive"
	"waybill/internal/store/archive/archivetest"
	"waybill/internal/store/archive/claim"
	"waybill/internal/store/archive/faulty"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestObjectsArePutReadListedAndDeleted(t *testing.T) {
	ctx, server := t.Context(), archivetest.Start(t)
	for _, variable := range server.Env() {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	bucket, err := archive.Open(ctx, archivetest.URL+"/", archive.Options{})
	must(t, err)
	for _, name := range []string{"a/1", "a/b/2", "c"} {
		must(t, bucket.Put(ctx, name, []byte("content of "+name)))
	}
	part := make([]byte, 4)
	if must(t, bucket.ReadAt(ctx, "a/1", 8, part, nil)); string(part) != "of a" {
		t.Errorf("a range holds %q", part)
	}
	var names []string
	note := func(o archive.Object) error { names = append(names, o.Name); return nil }
	must(t, bucket.List(ctx, "a/", note))
	must(t, bucket.ListDirectory(ctx, "", note))
	if want := []string{"a/1", "a/b/2", "a/", "c"}; !slices.Equal(names, want) {
		t.Errorf("listed %q, want %q", names, want)
	}
	must(t, errors.Join(bucket.Delete(ctx, "c"), bucket.Delete(ctx, "c")))
	if _, err := bucket.Get(ctx, "c", 100, nil); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a deleted object gives %v", err)
	}
}

func TestAFaultIsRetriedAndThenReported(t *testing.T) {
	content := bytes.Repeat([]byte("waybill"), 1000)
	for _, fault := range slices.DeleteFunc(slices.Clone(faulty.Faults), func(f faulty.Fault) bool { return f == faulty.Silent }) {
		t.Run(string(fault), func(t *testing.T) {
			t.Parallel()
			server := archivetest.Start(t)
			var seen atomic.Int32
			server.Choose(func(*http.Request) faulty.Fault {
				if seen.Add(1) <= 2 {
					return fault
				}
				return faulty.None
			})
			bucket := server.Open()
			if must(t, bucket.Put(t.Context(), "a", content)); !bytes.Equal(server.Objects()["a"], content) || bucket.Traffic().Failures == 0 {
				t.Error("the put did not outlast the fault")
			}
			if server.Set(fault); bucket.Put(t.Context(), "b", content) == nil {
				t.Error("a put succeeded that could not be verified")
			}
		})
	}
}

func TestAURLWithKeysIsRefusedWithoutQuotingThem(t *testing.T) {
	for _, url := range []string{"s3://id:hunter2@bucket/p", "https://bucket/hunter2", "s3:///hunter2", "s3://b/p?key=hunter2", "hunter2"} {
		if _, _, err := archive.ParseURL(url); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s gives %v", url, err)
		}
	}
}

func TestOnlyOneOfTwoClonesKeepsADirectory(t *testing.T) {
	bucket := archivetest.Start(t).Open()
	renew := func(c claim.Claim, parent string) (saved claim.Claim) {
		_, err := c.Renew(t.Context(), bucket, parent, func(c claim.Claim) error { saved = claim.Decode(c.Encode()); return nil })
		must(t, err)
		return saved
	}
	first := renew(claim.Decode(nil), "one/")
	second := renew(first, "one/")
	clone, copied := renew(first, "one/"), renew(second, "two/")
	if third := renew(second, "one/"); third.Dir != first.Dir || clone.Dir == first.Dir || !strings.HasPrefix(copied.Dir, "two/") {
		t.Errorf("from %s, the original has %s, its clone %s and its copy %s", first.Dir, third.Dir, clone.Dir, copied.Dir)
	}
}

func TestAMissingFileOfCredentialsIsNotAMissingObject(t *testing.T) {
	for _, variable := range append(archivetest.Start(t).Env(), "AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY=",
		"AWS_ROLE_ARN=arn:aws:iam::123456789012:role/test", "AWS_WEB_IDENTITY_TOKEN_FILE="+t.TempDir()+"/missing") {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	bucket, err := archive.Open(t.Context(), archivetest.URL, archive.Options{})
	must(t, err)
	if err := bucket.Delete(t.Context(), "a"); err == nil || !strings.Contains(err.Error(), "/missing") {
		t.Errorf("a delete gives %v", err)
	}
}

func TestAReadOfPartsGoesOnFromTheOneThatFailed(t *testing.T) {
	bucket := archivetest.Start(t).Open()
	must(t, bucket.Put(t.Context(), "a", []byte("-onetwosix")))
	parts := [][]byte{make([]byte, 3), make([]byte, 3), make([]byte, 3)}
	var offered []string
	must(t, bucket.ReadParts(t.Context(), "a", 1, parts, func(i int) bool {
		offered = append(offered, string(parts[i]))
		return len(offered) != 2
	}))
	if want := []string{"one", "two", "two", "six"}; !slices.Equal(offered, want) {
		t.Errorf("the parts were %q, want %q", offered, want)
	}
}

func TestAClaimOutlivesATokenThatWasStoredWrong(t *testing.T) {
	t.Parallel()
	server := archivetest.Start(t)
	var held claim.Claim
	renew := func() error {
		_, err := held.Renew(t.Context(), server.Direct, "one/", func(next claim.Claim) error { held = next; return nil })
		return err
	}
	must(t, renew())
	dir := held.Dir
	token := server.Objects()[dir+claim.TokenName]
	token[3]++
	must(t, server.Direct.Put(t.Context(), dir+claim.TokenName, token))
	if must(t, renew()); held.Dir != dir {
		t.Errorf("the claim has moved from %s to %s", dir, held.Dir)
	}
}
