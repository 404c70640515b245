package commit

import "context"

// CommitOffline stores the open commit of a pipeline that is not running, and reports whether it held anything.
func (p *Pipeline) CommitOffline(ctx context.Context) (changed bool, _ error) {
	c := p.open
	if c.batch.Empty() {
		return false, nil
	}
	p.SaveCounters()
	p.open = newCommit(c.Number + 1)
	return true, p.store.Commit(ctx, &c.batch)
}
