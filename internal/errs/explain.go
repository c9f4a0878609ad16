package errs

import (
	"errors"
	"fmt"
)

// A Code is a refusal by the daemon.
type Code interface {
	comparable
	error
}

// Meanings holds what refusals mean for one request.
type Meanings[C Code] map[C]string

// Explain puts the meaning of its code before err, if it has one.
func (m Meanings[C]) Explain(err error) error {
	var code C
	if errors.As(err, &code) && m[code] != "" {
		return fmt.Errorf("%s: %w", m[code], err)
	}
	return err
}
