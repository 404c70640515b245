// Package receiver makes a delivery take effect once, in the subscriber's own PostgreSQL database.
//
// Waybill delivers at least once. [Keys] records each delivery's idempotency key in the same
// transaction as the handler's writes, so both happen or neither does, and a repeat changes
// nothing. That covers what is written through the transaction and nothing else: an email or a
// call to another service can still happen twice.
//
// [Verifier] checks that a push was signed by Waybill. They combine in three ways:
//
//	keys.Middleware(verifier, httpHandler)   // pushes, to an http.Handler
//	verifier.Endpoint(keys.Once(handler))    // pushes, to a Handler
//	c.Consume(ctx, name, keys.Once(handler)) // pulls, to the same Handler
package receiver
