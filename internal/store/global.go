package store

// GlobalNamespace holds the rows that belong to the whole server, such as its users. A database lists,
// backs up and restores it like any other, but no engine opens it. Its control character keeps a
// client from naming it.
const GlobalNamespace = "\x01global"
