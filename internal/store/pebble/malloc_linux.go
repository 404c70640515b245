package pebble

// In a build with cgo, Pebble takes its cache and memtables from C. Left to itself, glibc keeps an arena for each
// thread and stops returning large blocks, and so comes to hold about three times what is in use.

/*
#include <malloc.h>

__attribute__((constructor)) static void keep_malloc_small(void) {
#ifdef M_ARENA_MAX
	mallopt(M_ARENA_MAX, 1);
	mallopt(M_MMAP_THRESHOLD, 128 << 10);
#endif
}
*/
import "C"
