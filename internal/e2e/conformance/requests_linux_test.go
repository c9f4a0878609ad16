package conformance_test

import (
	"testing"

	"github.com/go-corosync/corosync/internal/cpgwire"
	"github.com/go-corosync/corosync/internal/testutil"
	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// fields holds a request's 32-bit numbers by offset.
type fields map[int]uint32

func request(id int32, size int, f fields) wire.Message {
	m := wire.NewMessage(id, size)
	for at, n := range f {
		m.PutU32(at, n)
	}
	return m
}

func keyRequest(id int32, size int, key string, f fields) wire.Message {
	m := request(id, size, f)
	m.PutU16(16, uint16(len(key)))
	m.PutString(24, key)
	return m
}

// TestRequests covers what the library's own calls do not reach. It notes the id
// and length of each reply and event, or the refusal.
func TestRequests(t *testing.T) {
	unknown := request(99, 16, nil)
	scripts := []struct {
		service  string
		requests []wire.Message
	}{
		{"cpg", []wire.Message{
			unknown, cpgwire.Leave("g", 7), cpgwire.Fragment(cpgwire.First, 0, 0), cpgwire.Join("g", 7), cpgwire.Join("h", 7),
			cpgwire.Fragment(cpgwire.Last, 0, 0), cpgwire.Fragment(cpgwire.First, 0, 0), request(3, 152, nil), request(6, 24, nil),
			cpgwire.Leave("g", 7), cpgwire.Leave("g", 7), cpgwire.Join("g", 7), cpgwire.Join("h", 7), cpgwire.Finalize(),
		}},
		{"quorum", []wire.Message{
			unknown, request(0, 16, nil), request(1, 24, fields{16: 1}), request(4, 24, fields{16: 2}), request(4, 24, fields{16: 1}),
			request(1, 24, fields{16: 4}), request(1, 24, fields{16: 2}), request(2, 16, nil), request(2, 16, nil),
		}},
		{"votequorum", []wire.Message{
			unknown, request(0, 24, nil), request(4, 16, nil), request(3, 32, fields{24: 2}), request(3, 32, fields{24: 1}),
			request(1, 24, fields{16: 1}), request(4, 16, nil),
		}},
		{"cfg", []wire.Message{
			unknown, request(0, 16, nil), request(1, 16, nil), request(4, 24, nil), request(5, 24, nil), request(11, 16, nil),
			request(9, 32, fields{16: 1, 24: 1}), request(9, 32, fields{16: 1, 24: 2}), request(9, 32, fields{16: 9, 24: 2}),
		}},
		{"cmap", []wire.Message{
			unknown, keyRequest(2, 288, "totem.token", nil), request(5, 24, nil), request(6, 24, nil), request(8, 24, nil),
			request(9, 24, fields{16: 5}), request(9, 24, nil), keyRequest(7, 296, "abc", fields{280: 16}),
			keyRequest(7, 296, "abc", fields{280: 4}), request(9, 24, nil), binarySet("a"), binarySet("abc"), binarySet("abcd"),
		}},
	}
	compare(t, ipctest.Config{}, func(r *run) {
		barrier := r.join(1, "barrier")
		for _, script := range scripts {
			c := testutil.Closing(ipc.Dial(r.ctx, script.service, r.Node(1).IPC()))(r)
			for _, m := range script.requests {
				header := wire.NewReader(m)
				if r.version == ipctest.Corosync312 && script.service == "cfg" && header.ID() == 11 {
					// This release never answers a track-stop. If it did, the next call would get that reply.
					r.must(c.Send(r.ctx, header.ID(), nil))
					continue
				}
				reply, err := c.Call(r.ctx, header.ID(), m[wire.RequestHeaderSize:])
				r.note(script.service, header.ID(), "gets", reply.ID, len(reply.Body), err)
				r.must(barrier.SendConfirmed(r.ctx, nil)) // behind all that the request has caused
				for e, ok, _ := c.TryRecv(); ok; e, ok, _ = c.TryRecv() {
					r.note("event", e.ID, len(e.Body))
				}
			}
		}
	})
}

// binarySet sets a key to no bytes.
func binarySet(key string) wire.Message {
	m := keyRequest(0, 296, key, nil)
	m[288] = 12
	return m
}
