package lock

// RegisterName lets a test pose as a member that is frozen.
var RegisterName = registerName

// HasReadRegister reports whether a member that has had no view knows who else is one.
func (s *Space) HasReadRegister() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.machine.registered) > 0
}
