package sqs_test

// motoSNSDepartures is motoDepartures for SNS.
var motoSNSDepartures = map[string]string{}
