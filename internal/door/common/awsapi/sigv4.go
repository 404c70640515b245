package awsapi

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/aws/smithy-go/encoding/httpbinding"

	"waybill/internal/access/auth"
	"waybill/internal/protocol/sqs"
)

const (
	signingAlgorithm = "AWS4-HMAC-SHA256"
	signingTime      = "20060102T150405Z"
	maxClockSkew     = 15 * time.Minute
	defaultRegion    = "us-east-1"
)

// authorization is what a request's Authorization header says. Nothing in it is proven until verify passes.
type authorization struct {
	user      *auth.User
	accessKey string
	region    string
	// scope is date, region, service and "aws4_request".
	scope         []string
	signedHeaders string
	signature     string
	signedAt      time.Time
}

// identify makes the checks that need no body, so that a stranger's is never read.
func (s *Service) identify(r *http.Request) (authorization, error) {
	c, err := parseAuthorization(r.Header.Get("Authorization"))
	if s.Users.Open() {
		err = refuseWebPages(r)
	} else if err == nil {
		err = c.checkScope(r, s.Name, time.Now())
	}
	if err != nil {
		return c, err
	}
	if c.user, err = s.Users.Lookup(c.accessKey); err != nil {
		return c, invalidClientToken.Errorf("The security token included in the request is invalid. The access key id is a Waybill user's name.")
	}
	if !sqs.IsName(c.region) {
		c.region = defaultRegion
	}
	return c, nil
}

// refuseWebPages protects a server with no users. Query requests are plain forms and links, which
// any page open in a browser on this machine could otherwise send. Browsers mark all such requests
// but one: a GET to the page's own name, which its owner has pointed at loopback.
func refuseWebPages(r *http.Request) error {
	host := strings.ToLower((&url.URL{Host: r.Host}).Hostname())
	local := net.ParseIP(host) != nil || strings.HasSuffix("."+host, ".localhost")
	if r.Method != http.MethodPost && !local || r.Header.Get("Origin") != "" || cmp.Or(r.Header.Get("Sec-Fetch-Site"), "none") != "none" {
		return AccessDenied.Errorf("A server with no users takes no requests from web pages.")
	}
	return nil
}

// SignedFor gives the service that a request says it was signed for, if any.
func SignedFor(r *http.Request) string {
	if c, err := parseAuthorization(r.Header.Get("Authorization")); err == nil {
		return c.scope[2]
	}
	return ""
}

func parseAuthorization(header string) (c authorization, err error) {
	if header == "" {
		return c, missingAuthentication.Errorf("Request is missing Authentication Token. Sign it with Signature Version 4 in the Authorization header.")
	}
	fields, isV4 := strings.CutPrefix(header, signingAlgorithm+" ")
	for field := range strings.SplitSeq(fields, ",") {
		switch name, value, _ := strings.Cut(strings.TrimSpace(field), "="); name {
		case "Credential":
			if parts := strings.SplitN(value, "/", 5); len(parts) == 5 {
				c.accessKey, c.scope, c.region = parts[0], parts[1:], parts[2]
			}
		case "SignedHeaders":
			c.signedHeaders = value
		case "Signature":
			c.signature = value
		}
	}
	if !isV4 || c.scope == nil || c.signedHeaders == "" || c.signature == "" {
		return c, incompleteSignature.Errorf("The Authorization header must be %s with Credential, SignedHeaders and Signature.", signingAlgorithm)
	}
	return c, nil
}

func (c *authorization) checkScope(r *http.Request, service string, now time.Time) (err error) {
	if date := r.Header.Get("X-Amz-Date"); date != "" {
		c.signedAt, err = time.Parse(signingTime, date)
	} else {
		c.signedAt, err = http.ParseTime(r.Header.Get("Date"))
	}
	signed := strings.Split(c.signedHeaders, ";")
	slices.Sort(signed)
	switch {
	case err != nil:
		return incompleteSignature.Errorf("The request needs an X-Amz-Date header, such as %s.", signingTime)
	case !slices.Contains(signed, "host"):
		return incompleteSignature.Errorf("'Host' must be a 'SignedHeader' in the AWS Authorization.")
	case r.Header.Get(TargetHeader) != "" && !slices.Contains(signed, "x-amz-target"):
		// Otherwise a captured request could be sent again as another action.
		return incompleteSignature.Errorf("'X-Amz-Target' must be a 'SignedHeader' in the AWS Authorization.")
	case c.signedHeaders != strings.ToLower(c.signedHeaders) || len(slices.Compact(signed)) != len(signed):
		// Otherwise one large header could be copied into the canonical request many times.
		return incompleteSignature.Errorf("SignedHeaders must name each header once, in lower case.")
	case c.scope[0] != c.signedAt.Format("20060102") || c.scope[2] != service || c.scope[3] != "aws4_request":
		return signatureMismatch.Errorf("Credential should be scoped to the request's date and to the service '%s'.", service)
	case now.Sub(c.signedAt).Abs() > maxClockSkew:
		return signatureMismatch.Errorf("Signature expired: %s is more than 15 minutes from the server's time, %s.",
			c.signedAt.Format(signingTime), now.UTC().Format(signingTime))
	}
	return nil
}

// verify leaves c with the user as they have logged in, which is with one of their secrets.
func (c *authorization) verify(users *auth.Users, r *http.Request, body []byte) (err error) {
	signed := strings.Join([]string{
		signingAlgorithm, c.signedAt.Format(signingTime), strings.Join(c.scope, "/"), SHA256Hex(c.canonicalRequest(r, body)),
	}, "\n")
	c.user, err = users.Prove(c.accessKey, func(secret string) bool {
		key := []byte("AWS4" + secret)
		for _, part := range c.scope {
			key = sign(key, part)
		}
		return hmac.Equal(hex.AppendEncode(nil, sign(key, signed)), []byte(c.signature))
	})
	if err != nil {
		return signatureMismatch.Errorf("The request signature we calculated does not match the signature you provided. Check your secret access key and signing method.")
	}
	return nil
}

func (c *authorization) canonicalRequest(r *http.Request, body []byte) []byte {
	// The path is escaped a second time, as for every service but S3.
	path := httpbinding.EscapePath(cmp.Or(r.URL.EscapedPath(), "/"), false)
	lines := []string{r.Method, path, canonicalQuery(r)}
	for name := range strings.SplitSeq(c.signedHeaders, ";") {
		value := strings.Join(r.Header.Values(name), ",")
		if name == "host" {
			value = r.Host
		}
		lines = append(lines, name+":"+strings.Join(strings.Fields(value), " "))
	}
	return []byte(strings.Join(append(lines, "", c.signedHeaders, SHA256Hex(body)), "\n"))
}

// canonicalQuery is in order of the names, and then of the values, once both are escaped.
func canonicalQuery(r *http.Request) string {
	pairs := strings.Split(strings.ReplaceAll(r.URL.Query().Encode(), "+", "%20"), "&")
	slices.SortFunc(pairs, func(a, b string) int { return slices.Compare(strings.Split(a, "="), strings.Split(b, "=")) })
	return strings.Join(pairs, "&")
}

func sign(key []byte, text string) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(text))
	return mac.Sum(nil)
}

// SHA256Hex is the digest that signatures and content-based deduplication use.
func SHA256Hex(b []byte) string {
	sum := sha256.Sum256(b)
	return hex.EncodeToString(sum[:])
}
