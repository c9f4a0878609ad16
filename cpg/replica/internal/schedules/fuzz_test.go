package schedules

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/replica/internal/format"
)

// Any program can send to the group. What is not from the cluster must do it no harm.
func FuzzAStrangersMessage(f *testing.F) {
	stranger := format.Header{Cluster: 5, From: format.Session{Replica: 9}}.Append(nil)
	hello := format.Hello{Active: true, Leading: true, Genesis: format.Genesis{Cluster: 5, Members: []format.Member{{Node: 1, ID: 9}}}}
	f.Add([]byte("some text"))
	f.Add([]byte("RPL\x02 a later format"))
	f.Add(format.Record{Kind: format.KindHello, Body: hello.Append(nil)}.Append(stranger))
	f.Add(append(stranger, 1, 0xff, 0xff, 0xff, 0xff, 0x0f))
	f.Fuzz(func(t *testing.T, message []byte) {
		w := newWorld(0, 3)
		require.NoError(t, attempt(func() {
			for _, n := range w.begin() {
				n.input(func() { n.core.Receive(cpg.Member{Node: 1, PID: 999}, message) })
			}
			w.converge()
		}))
	})
}
