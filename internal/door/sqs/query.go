package sqs

import (
	"net/http"

	"waybill/internal/door/common/awsapi"
)

// Short names for what most inputs and results are made of.
type (
	named[V any]   = awsapi.Named[V]
	attributeValue = awsapi.AttributeValue
)

// queryProtocol is the older one: a form in, XML out.
type queryProtocol struct{ awsapi.XMLNamespace }

var query protocol = queryProtocol{"http://queue.amazonaws.com/doc/2012-11-05/"}

func (queryProtocol) parse(r *http.Request, body []byte) (string, func(any) error, error) {
	form, err := awsapi.ParseForm(r.URL.RawQuery + "&" + string(body))
	if err != nil {
		return "", nil, err
	}
	action, given := form.Value("Action")
	if !given {
		return "", nil, awsapi.MissingAction.Errorf("This is Waybill's SQS endpoint. A request needs the parameter Action or the header %s.", awsapi.TargetHeader)
	}
	// The list of a batch is named after its action.
	form.Rename(action+"RequestEntry", "Entries")
	return action, form.Decode, nil
}
