// Package packaged tests the .deb under systemd, in two qemu guests that form a cluster with a
// node in namespaces. Run it with make test-package.
package packaged
