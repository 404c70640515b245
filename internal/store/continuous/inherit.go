package continuous

// Inherit has a data directory that was made from another take over that one's restore points, as a copy of
// its files would. Otherwise nothing would expire them, and an erasure would not end them.
func Inherit(original, dir string) error {
	n, err := readNote(original)
	if err != nil || n.Claim.Dir == "" && len(n.Ancestors) == 0 {
		return err
	}
	return writeNote(dir, n)
}
