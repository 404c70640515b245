package server

import (
	"waybill/internal/broker"
	"waybill/internal/cluster"
	"waybill/internal/door/common/notification"
	"waybill/internal/door/sns"
	"waybill/internal/door/sqs"
)

// awsAPIs are the two doors that share the SQS port.
type awsAPIs struct {
	sqs *sqs.Server
	sns *sns.Server
}

func (s *Server) newAWSAPIs() awsAPIs {
	signers := &notification.Signers{}
	return awsAPIs{
		sqs.New(sqs.Config{Directory: s.Directory, Users: s.Users, Buffers: s.memory.buffers, Signers: signers, Logger: s.Logger.With("door", broker.DoorSQS)}),
		sns.New(sns.Config{Directory: s.Directory, Users: s.Users, Buffers: s.memory.buffers, Signers: signers, Logger: s.Logger.With("door", "sns")}),
	}
}

func (s *Server) awsDoor(aws awsAPIs) door {
	return s.httpDoor(broker.DoorSQS, sns.Share(
		s.forwarding(cluster.Frontage{Door: broker.DoorSQS, NamespaceOf: aws.sns.NamespaceOf, WriteError: aws.sns.WriteError}, aws.sns),
		s.forwarding(cluster.Frontage{Door: broker.DoorSQS, NamespaceOf: aws.sqs.NamespaceOf, WriteError: aws.sqs.WriteError}, aws.sqs),
	))
}
