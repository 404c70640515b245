package continuous

// Inherit tells a data directory that was made from another which restore points come before its own, as a
// copy of its files would.
func Inherit(original, dir string) error {
	n, err := readNote(original)
	if err != nil || n.Claim.Dir == "" && len(n.Ancestors) == 0 {
		return err
	}
	return writeNote(dir, n)
}
