package redial

// A Phase is a point in an epoch that every watcher reports. A service that uses
// a [Feed] gives its first four kinds of event these values.
type Phase int

// The phases of an epoch.
const (
	Connected Phase = iota + 1
	Disconnected
	Stalled
	Resumed
)

// A Feed queues one epoch's events for a watcher. It is all of a [Handler] but
// the Event method.
type Feed[E any] struct {
	Link  *Link
	Queue *Queue[E]
	// Service and Op name the subscription in errors.
	Service, Op string
	// NewEvent returns the event for a phase. Disconnected and Stalled have a cause.
	NewEvent func(phase Phase, cause error) E
	// Size returns the memory that an event holds.
	Size func(E) int

	begun bool
}

// Push queues an event, unless the reader is too far behind.
func (f *Feed[E]) Push(e E) error { return f.Queue.Push(e, f.Size(e), nil) }

// Begin queues Connected.
func (f *Feed[E]) Begin() error {
	err := f.Push(f.NewEvent(Connected, nil))
	f.begun = err == nil
	return err
}

// Stall queues Stalled or Resumed.
func (f *Feed[E]) Stall(cause error) error {
	if cause != nil {
		return f.Push(f.NewEvent(Stalled, Wrap(f.Service, f.Op, cause)))
	}
	return f.Push(f.NewEvent(Resumed, nil))
}

// End queues Disconnected whatever the bound, unless Connected found no room.
func (f *Feed[E]) End(cause error) {
	if f.begun {
		e := f.NewEvent(Disconnected, Wrap(f.Service, f.Op, cause))
		f.Queue.Force(e, f.Size(e))
	}
}
