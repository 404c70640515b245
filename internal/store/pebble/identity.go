package pebble

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
)

// identityFile holds a random number. It is a file and not a row, so no backup has it.
const identityFile = "WAYBILL_ID"

// Identity tells this data directory from every other, its copies too: a copied file has another inode.
// Renaming the directory or mounting its disk elsewhere keeps it, and so does cloning the whole disk.
func (db *DB) Identity() (string, error) {
	path := db.fs.PathJoin(db.dir, identityFile)
	random, err := readFile(db.fs, path, 64)
	if errors.Is(err, fs.ErrNotExist) {
		random = []byte(rand.Text())
		err = writeFile(db.fs, db.dir, identityFile, random)
	}
	if err != nil {
		return "", err
	}
	info, err := db.fs.Stat(path)
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256(fmt.Append(random, inodeOf(info)))
	return hex.EncodeToString(sum[:8]), nil
}
