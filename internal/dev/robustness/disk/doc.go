// Package disk is a FUSE file system in memory that can lose power, for tests. It needs Linux.
//
// By its [Strict] rules it promises no more than POSIX does. A file's content and size survive once the file is synced.
// A name, a rename or a removal survives once its folder is synced. There are no links, and no renames between folders.
package disk
