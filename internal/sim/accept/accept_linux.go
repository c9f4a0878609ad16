package accept

import (
	"runtime/debug"
	"syscall"

	"github.com/go-corosync/corosync/internal/shm"
	"github.com/go-corosync/corosync/internal/wire"
)

// HelloSize is the length of a client's handshake.
const HelloSize = 24

// Where the paths begin in the answer of a 64-bit and of a 32-bit daemon.
const (
	Paths64 = 40
	Paths32 = 36
)

const (
	id           = -1
	maxMessageAt = 16

	answerTransport  = 24
	answerMaxMessage = 28
	answerPathSize   = 4096
	answerSize       = 12328

	sharedMemory = 1
)

// ReadHello returns the longest message that a client wants. If hello is no
// handshake, ok is false.
func ReadHello(hello []byte) (maxMessage uint32, ok bool) {
	r := wire.NewReader(hello)
	return r.U32(maxMessageAt), r.ID() == id
}

// Refusal returns the answer that turns a client away.
func Refusal(errno syscall.Errno) wire.Message {
	m := wire.NewMessage(id, answerSize)
	m.SetStatus(-int32(errno))
	return m
}

// Encode returns the answer that offers three rings, with their paths from at.
func Encode(at int, maxMessage uint32, paths [3]string) wire.Message {
	m := wire.NewMessage(id, answerSize)
	m.PutU32(answerTransport, sharedMemory)
	m.PutU32(answerMaxMessage, maxMessage)
	for i, path := range paths {
		m.PutString(at+i*answerPathSize, path)
	}
	return m
}

// Rings is the shared memory of one connection.
type Rings struct {
	Requests, Replies, Events *shm.Ring
	Files                     []string
}

// Create makes the rings in dir, and returns the answer that offers them. Close
// is needed after an error too.
func (r *Rings) Create(dir string, maxMessage uint32) (wire.Message, error) {
	return r.create("", dir+"/", "", maxMessage)
}

// CreateFlat is Create in the way of libqb up to 1.0.3. That makes no directory for a
// connection, and offers names that lack the "/dev/shm/qb-" of their files.
func (r *Rings) CreateFlat(service, connection string, maxMessage uint32) (wire.Message, error) {
	return r.create("/dev/shm/qb-", service+"-", "-"+connection, maxMessage)
}

// create leaves the omitted beginning of the paths out of the answer.
func (r *Rings) create(omitted, prefix, suffix string, maxMessage uint32) (_ wire.Message, err error) {
	defer shm.Guard(debug.SetPanicOnFault(true), &err)
	names := [3]string{"request", "response", "event"}
	for i, created := range []**shm.Ring{&r.Requests, &r.Replies, &r.Events} {
		names[i] = prefix + names[i] + suffix
		r.Files = append(r.Files, shm.Files(omitted+names[i])...)
		if *created, err = shm.Create(omitted+names[i], int(maxMessage)); err != nil {
			return nil, err
		}
	}
	return Encode(Paths64, maxMessage, names), nil
}

// Close unmaps the rings, and leaves their files.
func (r *Rings) Close() {
	for _, created := range []*shm.Ring{r.Requests, r.Replies, r.Events} {
		if created != nil {
			created.Close()
		}
	}
}
