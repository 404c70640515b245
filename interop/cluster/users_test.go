package cluster_test

import (
	"fmt"
	"net/http"
	"sync"
	"testing"

	"waybill/client"
)

func TestEveryNodeChangesAndFollowsUsers(t *testing.T) {
	t.Parallel()
	nodes := startFleet(t, 2, newStoreURL(t), "\nencryption: {key: 0123456789abcdef0123456789abcdef}\n")
	admins := []*client.Client{clientOf(t, nodes[0], client.Options{}), clientOf(t, nodes[1], client.Options{})}
	made := make([]client.User, 8)
	var making sync.WaitGroup
	for i := range made {
		making.Go(func() {
			var err error
			if made[i], err = admins[i%2].PutUser(t.Context(), client.User{Name: fmt.Sprint("made", i), Roles: []string{"view"}}); err != nil {
				t.Error(err)
			}
		})
	}
	making.Wait()
	for i, u := range made {
		c := clientOf(t, nodes[(i+1)%2], client.Options{Secret: u.Secret})
		eventually(t, "the other node knows "+u.Name, func() bool {
			_, err := c.Topics(t.Context())
			return err == nil
		})
	}
	must(t, admins[0].DeleteUser(t.Context(), made[0].Name))
	deleted := clientOf(t, nodes[1], client.Options{Secret: made[0].Secret})
	eventually(t, "the other node refuses the deleted user", func() bool {
		_, err := deleted.Users(t.Context())
		return client.StatusOf(err) == http.StatusUnauthorized
	})
	mustRun(t, nodes[1], "user", "rotate", made[1].Name, "--overlap", "0s")
}
