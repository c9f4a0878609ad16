// Package repocheck has no code. Its tests check the project as a whole: the
// docs, the direction of imports, and installation. The files api*.export beside
// them are the records of the two modules' public API, which "make api" writes.
package repocheck
