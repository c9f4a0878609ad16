//go:build !linux

package testcluster

import "github.com/go-corosync/corosync/ipc/ipctest"

func register(*ipctest.Cluster) {}
