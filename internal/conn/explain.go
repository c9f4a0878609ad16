package conn

import (
	"errors"
	"fmt"
)

// Meanings holds what refusals mean for one request.
type Meanings map[Code]string

// Explain puts the meaning of its code before err, if it has one.
func (m Meanings) Explain(err error) error {
	var code Code
	if errors.As(err, &code) && m[code] != "" {
		return fmt.Errorf("%s: %w", m[code], err)
	}
	return err
}
