package sqs_test

const (
	noMoveTasks = "has no move tasks"
	accepts     = "accepts it"
)

// motoDepartures says what moto does in each scenario that it fails. The scenarios follow AWS's
// documentation; where that names a limit but no code, the code is the usual one for the parameter.
var motoDepartures = map[string]string{
	"a stale handle deletes nothing, and is no error":                 "answers ReceiptHandleIsInvalid",
	"a bad entry fails alone":                                         "does not check a body's characters",
	"a receive prefers to stay in one group":                          "gives messages in the order they were sent",
	"a group comes back in order when its visibility ends":            "skips the group's first message",
	"sequence numbers rise, and come with the ids":                    "gives the sender no sequence number",
	"a duplicate is answered with the first message":                  "answers with a new id",
	"deduplication outlasts deletion":                                 "forgets a deleted message",
	"a deduplication id counts across groups, or within one":          "deduplicates across groups in both scopes",
	"a receive attempt is repeated until one of its messages changes": "ignores ReceiveRequestAttemptId",
	"a dead letter names its source":                                  "has no DeadLetterQueueSourceArn",

	"a move task returns each message to its source":              noMoveTasks,
	"a move task is alone while it runs, and can be cancelled":    noMoveTasks,
	"a move task fails at a message with no source, and keeps it": noMoveTasks,
	"refuses a move task from an ordinary queue":                  noMoveTasks,
	"refuses a move task to a missing queue":                      noMoveTasks,
	"refuses a move task of over 500 a second":                    noMoveTasks,

	"refuses a redrive policy that is not JSON":     "fails with status 500",
	"refuses a missing dead-letter queue":           "answers NonExistentQueue",
	"refuses a dead-letter queue of the other type": "answers InvalidParameterCombination",
	"refuses to hide a deleted message":             "answers ReceiptHandleIsInvalid",

	"refuses a FIFO name with no attribute":                   accepts,
	"refuses a name that was just deleted":                    accepts,
	"refuses to set an unknown attribute":                     accepts,
	"refuses a FIFO attribute on a standard queue":            accepts,
	"refuses a queue visibility over 12 hours":                accepts,
	"refuses a queue delay over 15 minutes":                   accepts,
	"refuses a queue wait over 20 seconds":                    accepts,
	"refuses a retention under a minute":                      accepts,
	"refuses a retention over 14 days":                        accepts,
	"refuses a maximum size under 1 KiB":                      accepts,
	"refuses a maximum size over 1 MiB":                       accepts,
	"refuses a receive count over 1000":                       accepts,
	"refuses a dead-letter queue that allows others":          accepts,
	"refuses an empty body":                                   accepts,
	"refuses a control character":                             accepts,
	"refuses attributes that take a message over 1 MiB":       accepts,
	"refuses a deduplication id on a standard queue":          accepts,
	"refuses 11 attributes":                                   accepts,
	"refuses a reserved attribute name":                       accepts,
	"refuses an attribute name with two periods together":     accepts,
	"refuses an empty attribute":                              accepts,
	"refuses a number that is not one":                        accepts,
	"refuses a number of 39 digits":                           accepts,
	"refuses to hide by a stale handle":                       accepts,
	"refuses a group id of 129 characters":                    accepts,
	"refuses a deduplication id with a space":                 accepts,
	"refuses throughput by group with deduplication by queue": accepts,
	"refuses an expired FIFO handle":                          accepts,
}
