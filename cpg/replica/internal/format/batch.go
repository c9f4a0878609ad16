package format

import "fmt"

// A Session is one run of one replica, from Open to its end.
type Session struct {
	Replica, Incarnation uint64
	// Nonce is random. It tells apart two runs from copies of one directory.
	Nonce uint64
}

// Append appends the session's bytes.
func (s Session) Append(b []byte) []byte { return AppendUints(b, s.Replica, s.Incarnation, s.Nonce) }

// Session reads what [Session.Append] wrote.
func (d *Decoder) Session() Session { return Session{d.id(), d.Uint(), d.Uint()} }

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
	return AppendList(AppendUints(t.Session.Append(AppendUints(b, Version)), t.Number, t.Lowest), t.Commands, AppendBytes)
}

// BatchHeader reads all of a batch but its commands.
func (d *Decoder) BatchHeader() Batch {
	if version := d.Uint(); d.Err == nil && version != Version {
		d.Rest, d.Err = nil, fmt.Errorf("a batch has format %d: %w", version, ErrVersion)
		return Batch{}
	}
	return Batch{Session: d.Session(), Number: d.Uint(), Lowest: d.Uint()}
}

// Batch reads what [Batch.Append] wrote.
func (d *Decoder) Batch() Batch {
	b := d.BatchHeader()
	if d.Err == nil {
		b.Commands = List(d, (*Decoder).Bytes)
	}
	return b
}

// An Answer is the results of a batch's commands.
type Answer struct {
	Number  uint64
	Results [][]byte
}
