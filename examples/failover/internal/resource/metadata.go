package resource

import (
	"cmp"
	"context"
	"encoding/xml"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"
)

// metaData is the part of an agent's description that is of use here.
type metaData struct {
	Params []struct {
		Name     string `xml:"name,attr"`
		Required string `xml:"required,attr"`
		Content  struct {
			Default string `xml:"default,attr"`
		} `xml:"content"`
	} `xml:"parameters>parameter"`
	Actions []struct {
		Name    string `xml:"name,attr"`
		Timeout string `xml:"timeout,attr"`
	} `xml:"actions>action"`
}

// descriptions has a *description by the path of each agent, which hundreds of services may share.
var descriptions sync.Map

type description struct {
	lock     chan struct{}
	modified time.Time // of the agent when it gave meta
	meta     metaData
}

func (a *agent) metaData(ctx context.Context) (metaData, error) {
	file, err := os.Stat(a.path())
	if err != nil {
		return metaData{}, err
	}
	entry, _ := descriptions.LoadOrStore(a.path(), &description{lock: make(chan struct{}, 1)})
	d := entry.(*description)
	select {
	case d.lock <- struct{}{}:
		defer func() { <-d.lock }()
	case <-ctx.Done():
		return metaData{}, context.Cause(ctx)
	}
	if d.modified.Equal(file.ModTime()) {
		return d.meta, nil
	}
	meta, err := a.describe(ctx)
	if err == nil {
		d.meta, d.modified = meta, file.ModTime()
	}
	return meta, err
}

func (a *agent) describe(ctx context.Context) (metaData, error) {
	var meta metaData
	stdout, decoded, err := pipeTo(func(r io.Reader) error {
		d := xml.NewDecoder(r)
		d.Strict, d.CharsetReader = false, func(_ string, r io.Reader) (io.Reader, error) { return r, nil }
		return d.Decode(&meta)
	})
	if err != nil {
		return metaData{}, notRun{err}
	}
	action := a.action("meta-data", 0)
	action.stdout = stdout
	err = a.g.run(ctx, action)
	if _ = stdout.Close(); err != nil {
		return metaData{}, err
	}
	if err := decoded(); err != nil {
		return metaData{}, fmt.Errorf("%s has failed: %w", action.label, err)
	}
	return meta, nil
}

func (m metaData) advice() map[string]time.Duration {
	advice := map[string]time.Duration{}
	for _, action := range m.Actions { // There can be a monitor for each role and depth.
		advice[action.Name] = cmp.Or(advice[action.Name], parseTimeout(action.Timeout))
	}
	return advice
}

// goUnits turns the units that agents use into those of package time.
var goUnits = strings.NewReplacer(" ", "", "sec", "s", "min", "m", "hr", "h")

// parseTimeout takes a bare number for seconds, and returns zero for what it cannot read.
func parseTimeout(text string) time.Duration {
	text = goUnits.Replace(strings.ToLower(strings.TrimSpace(text)))
	if strings.Trim(text, "0123456789") == "" {
		text += "s"
	}
	limit, _ := time.ParseDuration(text)
	return max(limit, 0)
}
