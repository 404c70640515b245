package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"waybill/client"
	"waybill/internal/server"
)

const secretVariable = "WAYBILL_SECRET"

// session is what a command that talks to a server works with.
type session struct {
	*output
	client *client.Client
}

func addSessionFlags(root *cobra.Command) {
	flags := root.PersistentFlags()
	flags.String("server", "", "`URL` of the server (default "+client.DefaultServer+")")
	flags.String("namespace", "", "`namespace` to work in (default: the user's own)")
	flags.String("secret-file", "", "`file` that holds the user's secret (default: $"+secretVariable+")")
	flags.String("ca-cert", "", "PEM `file` of the authority to trust for an https server")
	flags.Bool("json", false, "print JSON, for scripts")
}

// flagOrVariable is a flag's value, or else its WAYBILL_ variable's.
func flagOrVariable(cmd *cobra.Command, name string) string {
	return cmp.Or(cmd.Flag(name).Value.String(), os.Getenv(server.Variable(name)))
}

// remote makes cmd run against a server.
func remote(cmd *cobra.Command, run func(ctx context.Context, s *session, args []string) error) *cobra.Command {
	cmd.ValidArgsFunction = completeFromUse
	return local(cmd, func(cmd *cobra.Command, args []string) error {
		c, err := newClient(cmd)
		if err != nil {
			return err
		}
		defer c.Close()
		return withAdvice(run(cmd.Context(), &session{newOutput(cmd), c}, args))
	})
}

func newClient(cmd *cobra.Command) (_ *client.Client, err error) {
	opts := client.Options{Namespace: flagOrVariable(cmd, "namespace"), Secret: os.Getenv(secretVariable)}
	if file := flagOrVariable(cmd, "secret-file"); file != "" {
		if opts.Secret, err = server.ReadSecret("", file, ""); err != nil {
			return nil, fmt.Errorf("--secret-file: %w", err)
		}
	}
	if file := flagOrVariable(cmd, "ca-cert"); file != "" {
		if opts.HTTPClient, err = clientTrusting(file); err != nil {
			return nil, fmt.Errorf("--ca-cert: %w", err)
		}
	}
	url := cmp.Or(flagOrVariable(cmd, "server"), client.DefaultServer)
	if !strings.Contains(url, "://") {
		url = "http://" + url
	}
	c, err := client.New(url, opts)
	if err != nil {
		return nil, misuse("--server: %w", err)
	}
	return c, nil
}

func clientTrusting(file string) (*http.Client, error) {
	pem, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s holds no PEM certificate", file)
	}
	return &http.Client{Transport: &http.Transport{
		Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{RootCAs: roots},
		MaxIdleConnsPerHost: 256, TLSHandshakeTimeout: 10 * time.Second,
	}}, nil
}

// reach goes before calls that are retried, which would take long to say that no server is there.
func (s *session) reach(ctx context.Context) error {
	return s.client.Do(ctx, http.MethodGet, "/healthz", nil, nil)
}

// withAdvice adds what to do about the failures that a flag or a variable cures.
func withAdvice(err error) error {
	if dial, ok := errors.AsType[*net.OpError](err); ok && dial.Op == "dial" && !errors.Is(err, context.Canceled) {
		return fmt.Errorf("cannot reach the server (%w): start one with 'waybill serve', or name another with --server", dial)
	}
	if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		return fmt.Errorf("%w: name the authority's certificate with --ca-cert", err)
	}
	// The API explains each of its refusals; a bare 400 is how a TLS listener answers plain HTTP.
	if refusal, ok := errors.AsType[*client.Error](err); ok && refusal.Status == http.StatusBadRequest && refusal.Detail == "" {
		return fmt.Errorf("%w: check that --server names the HTTP door, and starts with https:// if that uses TLS", err)
	}
	if client.StatusOf(err) == http.StatusUnprocessableEntity && strings.Contains(err.Error(), "expect: unknown") {
		return errors.New("nothing was changed, because the server is older than this program and cannot keep to a count: " +
			"--yes, without --expect, goes ahead with no such bound")
	}
	if client.StatusOf(err) == http.StatusUnauthorized {
		return fmt.Errorf("%w: give a user's secret in %s or with --secret-file", err, secretVariable)
	}
	return err
}
