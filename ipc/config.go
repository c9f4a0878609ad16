package ipc

import (
	"log/slog"
	"time"
)

// MinDuration is the floor for the library's pauses and time limits. A positive
// setting below it is too short to be meant, and is raised to it. The floor of
// [Config.StallTimeout] is higher.
const MinDuration = 10 * time.Millisecond

// Config says where the daemon is and how patient a handle is with it. The
// zero value works, and so does a nil pointer. A handle keeps its own copy.
type Config struct {
	// SocketDir is the only directory in which to look for the daemon's
	// sockets. By default the abstract name is tried, then /run, then /tmp.
	SocketDir string

	// TrustedUIDs lists the users that the daemon may run as. Anyone can
	// listen on an abstract name or in /tmp, so any other user is refused.
	// The default is root and the calling user.
	TrustedUIDs []int

	// Logger is told what a handle is waiting for, and why. If it is nil, warnings and
	// errors go to [slog.Default], and a healthy program logs nothing. For silence, use
	// slog.New(slog.DiscardHandler).
	//
	// Its handler runs on a goroutine of the handle that does nothing else,
	// so one that blocks delays only that log. Up to 256 records wait for it, and
	// further ones are counted. Close waits 100 ms at most for the last of them.
	// A panic in the handler ends the program.
	Logger *slog.Logger

	// NoReconnect allows one attempt to connect, and makes the first loss of
	// the daemon final.
	NoReconnect bool

	// MinBackoff and MaxBackoff bound the pause between two attempts to
	// connect, which grows and has jitter. The defaults are 10 ms and 500 ms.
	MinBackoff, MaxBackoff time.Duration

	// GiveUpAfter gives [ErrGaveUp] when one outage has lasted this long. That
	// ends a stream for good, while a client tries again at its next call. The
	// wait for the first connection counts as an outage, and a stall of a
	// connected daemon does not. By default a handle never gives up.
	GiveUpAfter time.Duration

	// StallTimeout is how long the daemon may be silent before it is reported
	// as stalled. The default is 2 s, and the floor is 100 ms. A negative value
	// turns the probe off. Only streams have a probe, since a client's call is
	// bounded by its context.
	StallTimeout time.Duration

	// MaxQueueBytes bounds the events that were read from the daemon and not
	// yet taken by the program. Past it, the stream reports [ErrSlowConsumer].
	// The default is 64 MiB. Leave room for a burst of several MiB, which can
	// arrive faster than any reader takes it.
	MaxQueueBytes int
}
