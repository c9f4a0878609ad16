package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

const maxProblems = 100

// At puts FILE:LINE before an error. The line is that of the service's resource with the given
// index, or for -1 that of the service. If the Config is from flags, the error stays as it is.
func (c *Config) At(service *Service, resource int, err error) error {
	if c.file == "" || err == nil {
		return err
	}
	v := c.source.find("service", service.Name)
	if items := v.find("resource").items; resource >= 0 && resource < len(items) {
		v = items[resource]
	}
	return fmt.Errorf("%s:%d: %w", c.file, v.line, err)
}

// A checker collects the problems of a Config.
type checker struct {
	*Config
	problems []problem
}

type problem struct {
	at   *value
	text string
}

// fail notes a problem. Its text must never hold the value of a param or of a fence setting.
func (c *checker) fail(at *value, format string, args ...any) {
	if len(c.problems) <= maxProblems {
		c.problems = append(c.problems, problem{at, fmt.Sprintf(format, args...)})
	}
}

// words chooses between the words of the file and those of the flags.
func (c *checker) words(file, flags string) string {
	if c.file == "" {
		return flags
	}
	return file
}

func (c *checker) err() error {
	if len(c.problems) == 0 {
		return nil
	}
	if c.file != "" {
		slices.SortStableFunc(c.problems, func(a, b problem) int { return a.at.line - b.at.line })
	}
	var lines []string
	for i, p := range c.problems {
		if i == maxProblems {
			p.text += " (there may be more problems, which are not shown)"
		}
		if c.file != "" {
			p.text = fmt.Sprintf("%s:%d: %s", c.file, p.at.line, p.text)
		}
		lines = append(lines, p.text)
	}
	return errors.New(strings.Join(lines, "\n"))
}
