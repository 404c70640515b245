package main

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"sync/atomic"

	"waybill/receiver"
)

const warehouseSchema = `CREATE TABLE IF NOT EXISTS parcels (order_id bigint PRIMARY KEY, steps text[] NOT NULL);`

// recordStep appends to a parcel's history, so a repeat or a step out of order would show.
func recordStep(w http.ResponseWriter, r *http.Request) {
	var o order
	if err := json.NewDecoder(r.Body).Decode(&o); err != nil {
		http.Error(w, err.Error(), http.StatusUnprocessableEntity)
		return
	}
	_, err := receiver.Tx(r.Context()).ExecContext(r.Context(), `INSERT INTO parcels VALUES ($1, ARRAY[$2])
		ON CONFLICT (order_id) DO UPDATE SET steps = parcels.steps || excluded.steps`, o.ID, o.Status)
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	}
}

// loseSomeAnswers is a bad network. The work is done, Waybill does not hear so, and sends it again.
func loseSomeAnswers(next http.Handler) http.Handler {
	var firstAttempts atomic.Int64
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Waybill-Attempt") != "1" || firstAttempts.Add(1)%5 != 0 {
			next.ServeHTTP(w, r)
			return
		}
		next.ServeHTTP(httptest.NewRecorder(), r)
		http.Error(w, "the answer was lost on purpose", http.StatusBadGateway)
	})
}
