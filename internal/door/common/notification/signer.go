package notification

import (
	"context"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/hex"
	"encoding/pem"
	"fmt"
	"net/url"
	"slices"
	"sync"
	"time"
	"weak"

	"waybill/internal/broker"
	"waybill/internal/broker/documents"
	"waybill/internal/broker/errs"
)

const (
	// The document holds the certificate and then the key, in PEM.
	keyDocumentKind, keyDocumentName = "sns.signing", "key"
	keyBits                          = 2048
	// rememberedSignatures bounds each of a signer's two generations of them.
	rememberedSignatures = 2048
)

// LinkPrefix starts the paths that a subscriber fetches without credentials. A namespace's name follows it.
const LinkPrefix = "/_sns/"

// LinkURL is where those are for one namespace. It ends in a slash.
func LinkURL(baseURL, namespace string) string {
	return baseURL + LinkPrefix + url.PathEscape(namespace) + "/"
}

// Signer signs the messages of one namespace. Its key never leaves it.
type Signer struct {
	// Certificate is in PEM. CertificateName has its digest, because verifiers keep certificates by their URLs.
	Certificate     []byte
	CertificateName string

	key *rsa.PrivateKey
	// A signature takes a millisecond and is the same for every subscriber, so the latest are kept, by digest.
	mu           sync.Mutex
	newer, older map[string]func() (string, error)
}

// sign follows the SignatureVersion: "1" is SHA-1, and "2" SHA-256.
func (s *Signer) sign(version string, text []byte) (string, error) {
	algorithm, hash := crypto.SHA1, sha1.New()
	if version == "2" {
		algorithm, hash = crypto.SHA256, sha256.New()
	}
	hash.Write(text)
	digest := hash.Sum(nil)

	s.mu.Lock()
	signature := s.newer[string(digest)]
	if signature == nil {
		signature = s.older[string(digest)]
	}
	if signature == nil {
		signature = sync.OnceValues(func() (string, error) {
			raw, err := rsa.SignPKCS1v15(nil, s.key, algorithm, digest)
			return base64.StdEncoding.EncodeToString(raw), err
		})
		if s.newer == nil || len(s.newer) == rememberedSignatures {
			s.older, s.newer = s.newer, map[string]func() (string, error){}
		}
		s.newer[string(digest)] = signature
	}
	s.mu.Unlock()
	return signature()
}

// Signers finds each namespace's signer. A key is stored in its namespace, so it is the same on
// whichever node serves that. The zero value is ready for use.
type Signers struct{ byName sync.Map }

type signerSlot struct {
	mu sync.Mutex
	// of tells a namespace from a later one of its name, and does not keep a closed one in memory.
	of     weak.Pointer[broker.Namespace]
	signer *Signer
}

// Of makes the key if the namespace has none.
func (ss *Signers) Of(ctx context.Context, ns *broker.Namespace) (*Signer, error) {
	return ss.find(ctx, ns, true)
}

// Existing gives nil if the namespace has no key.
func (ss *Signers) Existing(ctx context.Context, ns *broker.Namespace) (*Signer, error) {
	if ns.IsStandIn() {
		return nil, nil
	}
	return ss.find(ctx, ns, false)
}

func (ss *Signers) find(ctx context.Context, ns *broker.Namespace, create bool) (*Signer, error) {
	found, _ := ss.byName.LoadOrStore(ns.Name(), &signerSlot{})
	slot := found.(*signerSlot)
	slot.mu.Lock()
	defer slot.mu.Unlock()
	if slot.of.Value() == ns {
		return slot.signer, nil
	}
	stored, err := ns.Documents.Get(ctx, keyDocumentKind, keyDocumentName)
	if err == nil && stored == nil && create {
		if stored, err = newKey(ns.Now()); err == nil {
			err = ns.Documents.Put(ctx, documents.Document{Kind: keyDocumentKind, Name: keyDocumentName, Value: stored})
		}
	}
	if err != nil || stored == nil {
		return nil, err
	}
	signer, err := parseSigner(stored)
	if err == nil {
		slot.of, slot.signer = weak.Make(ns), signer
	}
	return signer, err
}

func newKey(now time.Time) ([]byte, error) {
	key, err := rsa.GenerateKey(rand.Reader, keyBits)
	if err != nil {
		return nil, fmt.Errorf("make the SNS signing key: %w", err)
	}
	// Nothing renews the certificate, so it does not run out.
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Waybill SNS"}, KeyUsage: x509.KeyUsageDigitalSignature,
		NotBefore: now.AddDate(0, 0, -1), NotAfter: now.AddDate(100, 0, 0),
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	if err != nil {
		return nil, fmt.Errorf("make the SNS certificate: %w", err)
	}
	return slices.Concat(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}),
	), nil
}

func parseSigner(stored []byte) (*Signer, error) {
	certificate, rest := pem.Decode(stored)
	private, _ := pem.Decode(rest)
	if certificate == nil || private == nil {
		return nil, errs.Damaged("the SNS signing key is not in PEM")
	}
	key, err := x509.ParsePKCS1PrivateKey(private.Bytes)
	if err != nil {
		return nil, errs.Damaged("the SNS signing key: %v", err)
	}
	digest := sha256.Sum256(certificate.Bytes)
	return &Signer{
		key: key, Certificate: pem.EncodeToMemory(certificate),
		CertificateName: "SimpleNotificationService-" + hex.EncodeToString(digest[:16]) + ".pem",
	}, nil
}
