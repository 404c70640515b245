package sqs_test

const (
	noHandshake = "asks no endpoint to confirm"
	crashes     = "fails with status 500"
)

// motoSNSDepartures is motoDepartures for SNS.
var motoSNSDepartures = map[string]string{
	"a topic counts its subscriptions":                                 "always counts none",
	"a binary attribute keeps its bytes":                               crashes,
	"a move task brings the envelope back":                             noMoveTasks,
	"a deleted queue's messages go by the redrive policy":              "fails the publish",
	"a FIFO envelope has a sequence number, and a repeat the first id": "deduplicates by the envelope, which is new each time",
	"deduplication can be for each group":                              "deduplicates across groups",

	"an endpoint gets nothing until it confirms, and can leave by a link":   noHandshake,
	"an endpoint can take filtered messages raw":                            noHandshake,
	"an endpoint's failures are retried, and then go by the redrive policy": noHandshake,

	"filters attributes by wildcard":              "lacks the operator",
	"filters attributes by cidr":                  "lacks the operator",
	"filters attributes by anything-but a suffix": "matches nothing",
	"filters the body by null":                    "matches nothing",
	"filters the body by $or":                     crashes,

	"refuses a number that is not one":     "answers InvalidParameter, with the code in the message",
	"refuses a FIFO message with no group": "answers MissingParameter",

	"refuses a topic again with other attributes":        accepts,
	"refuses an unknown topic attribute":                 accepts,
	"refuses an empty message":                           accepts,
	"refuses a structure with no default":                accepts,
	"refuses an empty batch":                             accepts,
	"refuses a batch id with a space":                    accepts,
	"refuses a batch over 256 KiB":                       accepts,
	"refuses an unknown protocol":                        accepts,
	"refuses an endpoint of the other scheme":            accepts,
	"refuses an endpoint on a FIFO topic":                accepts,
	"refuses a subscription again with other attributes": accepts,
	"refuses a redrive policy with no queue":             accepts,
	"refuses a wrong token":                              accepts,
}
