package server

import "waybill/internal/bridge/outbox"

func init() { sourceReaders["outbox"] = outbox.Read }
