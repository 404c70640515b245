package admin

import (
	"waybill/client"
	"waybill/internal/broker/delivery"
)

// readFaults quote no error, since that names the bucket and the endpoint, which a subscription's viewer need not know.
var readFaults = map[delivery.ReadFault]struct{ why, advice string }{
	delivery.StoreFails: {"the store fails", "The server's log has the error. Check the disk or the database."},
	delivery.StoreDamaged: {"stored data is damaged",
		`The server's log says where. Restore a backup, or stop the server and run "waybill check --salvage".`},
	delivery.ArchiveFails: {"the archive fails",
		"The alert archive_failing has the error. Check the bucket, the credentials and the network."},
	delivery.ObjectLost: {"an object of the archive is missing or wrong",
		`The alert archive_failing names the object. Put it back or, if it is lost for good, give it up with "waybill archive write-off".`},
}

func (e examination) unreadable() *Finding {
	fault, fails := readFaults[e.Unreadable.Fault]
	if !fails {
		return nil
	}
	what := "its backlog cannot be read"
	if e.CatchingUp {
		what = "its replay or late start is stuck"
	}
	return &Finding{
		Symptom: Unreadable, State: client.Failing, Level: Critical, Label: "Unreadable", Since: e.Unreadable.Since,
		Cause:  what + ", because " + fault.why,
		Advice: fault.advice + " No attempts are spent, and deliveries go on by themselves once the reads succeed.",
	}
}
