package sqs

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"

	"waybill/internal/protocol/remote"
)

// Identity is the server's own AWS identity, as the SDK's standard chain finds it. The zero value lends it to nobody.
type Identity struct {
	// Lent holds, by namespace, patterns of the URLs of the queues that it may be used for.
	Lent map[string][]string

	mu    sync.Mutex
	chain aws.CredentialsProvider
}

// credentials never fails, so that a refusal shows where any other failure to log in does.
func (i *Identity) credentials(namespace string, queue *remote.SQS) aws.CredentialsProviderFunc {
	return func(ctx context.Context) (aws.Credentials, error) {
		if !queue.ServerIdentity {
			return aws.Credentials{AccessKeyID: queue.AccessKeyID, SecretAccessKey: queue.SecretAccessKey, SessionToken: queue.SessionToken}, nil
		}
		if !i.lends(namespace, queue.QueueURL) {
			return aws.Credentials{}, identityError{fmt.Errorf("aws.lend_identity in its settings does not list this queue for namespace %s", namespace)}
		}
		keys, err := i.retrieve(ctx, roleRegion(queue))
		if err != nil && ctx.Err() == nil {
			err = identityError{err}
		}
		return keys, err
	}
}

// lends keeps a * from standing for an escaped slash or a fragment, by which a URL could name another queue.
func (i *Identity) lends(namespace, queueURL string) bool {
	return !strings.ContainsAny(queueURL, "%#") && slices.ContainsFunc(i.Lent[namespace], func(pattern string) bool {
		matches, _ := path.Match(pattern, queueURL)
		return matches
	})
}

// roleRegion comes from the host, which the server's settings name, and never from the region that a namespace
// gave. It becomes part of STS's address, which no guard checks, and the chain keeps it for every namespace.
func roleRegion(queue *remote.SQS) string {
	return (&remote.SQS{QueueURL: queue.QueueURL}).SigningRegion()
}

// retrieve takes the region in which to assume a role, if the environment names none.
func (i *Identity) retrieve(ctx context.Context, region string) (aws.Credentials, error) {
	i.mu.Lock()
	if i.chain == nil {
		loaded, err := config.LoadDefaultConfig(ctx, config.WithDefaultRegion(region))
		if err != nil {
			i.mu.Unlock()
			return aws.Credentials{}, err
		}
		i.chain = loaded.Credentials
	}
	chain := i.chain
	i.mu.Unlock()
	return chain.Retrieve(ctx)
}

// identityError does not wrap its cause, or an answer of STS would be taken for one of SQS.
type identityError struct{ cause error }

func (e identityError) Error() string {
	return "the server's AWS identity cannot be used: " + cause(e.cause).Error()
}
