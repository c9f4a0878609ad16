// Package repocheck has no code. Its tests check the project as a whole: the
// docs, the direction of imports, and installation. The file api.export beside
// them is the record of the public API, which "make api" writes.
package repocheck
