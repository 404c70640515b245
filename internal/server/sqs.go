package server

import (
	"waybill/internal/broker"
	"waybill/internal/cluster"
	"waybill/internal/door/sqs"
)

func init() {
	// Workers can be added only during setup, so the handler is made there and the door finds it later.
	addFeature(func(s *Server) error {
		s.sqs = sqs.New(sqs.Config{Directory: s.Directory, Users: s.Users, Logger: s.Logger.With("door", broker.DoorSQS)})
		s.EachNamespace(s.sqs.RunMoves)
		return nil
	})
	addDoor(DoorInfo{Name: broker.DoorSQS, DefaultAddress: "127.0.0.1:9324", Serves: "SQS clients"},
		func(s *Server) (Door, error) {
			frontage := cluster.Frontage{Door: broker.DoorSQS, NamespaceOf: s.sqs.NamespaceOf, WriteError: s.sqs.WriteError}
			return s.httpDoor(broker.DoorSQS, s.forwarding(frontage, s.sqs)), nil
		})
}
