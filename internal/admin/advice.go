package admin

import "waybill/internal/core/ledger"

// classAdvice holds for a record that is retried and for a dead letter alike, so it never says what happens next.
var classAdvice = [ledger.NumClasses]string{
	ledger.Timeout:        "The subscriber answers too slowly or not at all. Look at its load and at what it depends on. If the work is simply long, raise the timeout.",
	ledger.RateLimited:    "The subscriber is asking for less traffic. Raise its quota, or set a rate limit that it can take.",
	ledger.Auth:           "The subscriber refuses the credentials. Check the signing secret and the headers on both sides.",
	ledger.Unavailable:    "The subscriber cannot be reached, or fails on its side.",
	ledger.Rejected:       "The subscriber refuses these deliveries. Its reply usually says why.",
	ledger.WorkerLost:     "Workers die or outlast their lease before they answer. Look for crashes, or lengthen the lease.",
	ledger.Gone:           "The endpoint says that it no longer exists. Point the subscription at the new one and resume, or delete it.",
	ledger.InvalidPayload: "The subscriber says that it cannot read these events. Its reply usually says why.",
	ledger.Expired:        "These events outlived their TTL before a worker took them.",
	ledger.Overflow:       "These events did not fit under the length limit. Add workers or raise the limit.",
}

const (
	retriesGoOn     = " What is pending is retried until it is delivered or its retries run out."
	deadLettersStay = " Dead letters are never retried: once the cause is put right, redrive those that still matter, and discard the rest."

	startAWorker = "No worker is connected or asking for deliveries. Check that the subscriber is running, and that it uses this name and namespace."
	checkTheDoor = "The endpoint refuses whatever it is sent, so look at the endpoint and not at the events. A wrong signing secret is the usual cause: " +
		"compare it on both sides, then the URL and the headers. Then redrive the dead letters."
)

func retryAdvice(class ledger.Class) string { return classAdvice[class] + retriesGoOn }

// deadLetterAdvice is in the past for a failure that may be long over.
func deadLetterAdvice(class ledger.Class) string {
	if class.Retryable() {
		return "These events ran out of retries while they failed with " + class.String() + "." + deadLettersStay
	}
	return classAdvice[class] + deadLettersStay
}
