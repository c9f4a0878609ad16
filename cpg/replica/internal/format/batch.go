package format

import "github.com/go-corosync/corosync/internal/varint"

// A Session is one run of one replica, from Open to its end.
type Session struct {
	Replica, Incarnation uint64
	// Nonce is random. It tells apart two runs from copies of one directory.
	Nonce uint64
}

// Append appends the session's bytes.
func (s Session) Append(b []byte) []byte {
	return varint.AppendUints(b, s.Replica, s.Incarnation, s.Nonce)
}

// ReadSession reads what [Session.Append] wrote.
func ReadSession(d *varint.Decoder) Session { return Session{readID(d), d.Uint(), d.Uint()} }

// A Batch is the commands in one log entry, which are applied once and together.
type Batch struct {
	Session Session
	// Number counts the session's batches, and Lowest is the first that still
	// awaits its results.
	Number, Lowest uint64
	Commands       [][]byte
}

// Append appends the batch's bytes.
func (t Batch) Append(b []byte) []byte {
	return varint.AppendList(varint.AppendUints(t.Session.Append(varint.AppendUints(b, BatchVersion)), t.Number, t.Lowest), t.Commands, varint.AppendBytes)
}

// ReadBatchHeader reads all of a batch but its commands.
func ReadBatchHeader(d *varint.Decoder) Batch {
	ReadVersion(d, BatchVersion)
	return Batch{Session: ReadSession(d), Number: d.Uint(), Lowest: d.Uint()}
}

// ReadBatch reads what [Batch.Append] wrote.
func ReadBatch(d *varint.Decoder) Batch {
	b := ReadBatchHeader(d)
	b.Commands = varint.List(d, (*varint.Decoder).Bytes)
	return b
}

// An Answer is the results of a batch's commands.
type Answer struct {
	Number  uint64
	Results [][]byte
}
