//go:build !linux

package resource

// sockCloexec only lets programs compile.
const sockCloexec = 0
