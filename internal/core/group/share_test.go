package group

import (
	"errors"
	"strings"
	"testing"
	"time"
)

func TestAShareMemberThatMissesAnAnswerIsToldItsAssignmentAgain(t *testing.T) {
	var g Share
	began := time.Unix(0, 0)
	beat := func(epoch int32, partitions int, wantEpoch int32, wantNews bool) {
		t.Helper()
		m, err := g.Admit(ShareMember{ID: "a", Epoch: epoch, Topics: []string{"jobs"}})
		m.Assignment = []SharedTopic{{Name: "jobs", Partitions: partitions}}
		if got, news := g.Beat(m, began.Add(time.Minute)); err != nil || got != wantEpoch || news != wantNews {
			t.Fatalf("got epoch %d, news %v, %v", got, news, err)
		}
	}
	beat(0, 1, 1, true)
	beat(1, 1, 1, false)
	beat(1, 2, 2, true)
	beat(1, 2, 2, true)
	beat(2, 2, 2, false)
	if _, err := g.Admit(ShareMember{ID: "a", Epoch: 1}); !errors.Is(err, ErrShareEpoch) {
		t.Errorf("an epoch that it has moved on from: %v", err)
	}
	if _, err := g.Admit(ShareMember{ID: "b", Topics: []string{strings.Repeat("x", maxShareTopicBytes)}}); !errors.Is(err, ErrFull) {
		t.Errorf("too many bytes of topics: %v", err)
	}
	if next := g.Expire(began); !next.Equal(began.Add(time.Minute)) || !g.Expire(next).IsZero() || g.Has("a") {
		t.Errorf("it was to lapse at %v, and has %d members", next, g.Size())
	}
}
