package server

import (
	"fmt"
	"net/url"
	"path"
	"strings"
)

// AWSSettings is the aws section of the settings file.
type AWSSettings struct {
	// LendIdentity lists, by namespace, the queues that may be reached with the server's own AWS identity.
	LendIdentity map[string][]string `yaml:"lend_identity"`
}

// Validate is called when the file is read. A pattern in the host would let a namespace have signed requests sent to itself.
func (a AWSSettings) Validate() error {
	for namespace, patterns := range a.LendIdentity {
		for _, pattern := range patterns {
			u, err := url.Parse(pattern)
			if _, malformed := path.Match(pattern, ""); err != nil || malformed != nil || u.Host == "" || strings.Contains(u.Host, "*") || u.Path == "" {
				return fmt.Errorf("lend_identity: %s: %q is not a queue's URL, which may have * in its path", namespace, pattern)
			}
		}
	}
	return nil
}
