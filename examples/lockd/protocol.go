package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/ipc"
)

// Clients speak one JSON object a line, as docs/lockd.md specifies.
const (
	protocolVersion = 1
	maxRequestLine  = 4096
	defaultSocket   = "/run/lockd.sock"
)

// A request is a line from a client.
type request struct {
	Version int    `json:"v"`
	Op      string `json:"op"`
	// ID is the client's choice, and comes back in each reply about the request.
	ID uint64 `json:"id"`

	Name      string `json:"name,omitzero"`
	Shared    bool   `json:"shared,omitzero"`
	Try       bool   `json:"try,omitzero"`
	TimeoutMS uint32 `json:"timeout_ms,omitzero"`
	PID       uint32 `json:"pid,omitzero"`
	// Mode, if set, counts in place of Shared.
	Mode string `json:"mode,omitzero"`
	// Recall says that the client knows eventRecalled.
	Recall bool `json:"recall,omitzero"`
	// Value is for opSetValue, and is base64 in JSON.
	Value []byte `json:"value,omitzero"`

	Node ipc.NodeID `json:"node,omitzero"`
}

// The operations.
const (
	opLock          = "lock"
	opUnlock        = "unlock"
	opConvert       = "convert"
	opSetValue      = "set-value"
	opRenewals      = "renewals"
	opStatus        = "status"
	opConfirmFenced = "confirm-fenced"
)

// A reply is a line from the daemon.
type reply struct {
	ID     uint64  `json:"id"`
	Event  string  `json:"event"`
	Token  uint64  `json:"token,omitzero,string"`
	Error  string  `json:"error,omitzero"`
	Status *status `json:"status,omitzero"`
	// Value and Invalid are the lock's value block.
	Value   []byte `json:"value,omitzero"`
	Invalid bool   `json:"value_invalid,omitzero"`
	// ExpiryMS is the end of the lease on CLOCK_BOOTTIME.
	ExpiryMS int64 `json:"expiry_ms,omitzero"`
}

// The events.
const (
	eventGranted   = "granted"
	eventConverted = "converted"
	eventValueSet  = "value-set"
	eventRenewed   = "renewed"
	eventDenied    = "denied"
	eventRecalled  = "recalled"
	eventLost      = "lost"
	eventReleased  = "released"
	eventStatus    = "status"
	eventConfirmed = "confirmed"
	eventError     = "error"
)

// escape matches each escape in JSON. Its group is a surrogate that is not in a pair.
var escape = regexp.MustCompile(`(?i)\\(?:ud[89ab]..\\ud[c-f]..|(ud[89a-f])|.)`)

// parseRequest returns as much of the request as it could read, also with an error.
func parseRequest(line []byte) (r request, err error) {
	if err := json.Unmarshal(line, &r); err != nil {
		return r, err
	}
	// Package json turns these two faults into U+FFFD, so different names would become one.
	if !utf8.Valid(line) {
		return r, errors.New("a request must be UTF-8")
	}
	if strings.ContainsRune(r.Name, utf8.RuneError) {
		for _, match := range escape.FindAllSubmatch(line, -1) {
			if match[1] != nil {
				return r, errors.New("a request must not have half of a surrogate pair")
			}
		}
	}
	if r.Version != protocolVersion {
		return r, fmt.Errorf(`"v" is %d, and this daemon knows only version %d`, r.Version, protocolVersion)
	}
	return r, nil
}

const modeNames = "null, concurrent-read, concurrent-write, shared, protected-write or exclusive"

func (r *request) mode() (lock.Mode, error) {
	switch {
	case r.Mode == "" && r.Shared:
		return lock.Shared, nil
	case r.Mode == "":
		return lock.Exclusive, nil
	}
	if mode := lock.Mode(0); mode.UnmarshalText([]byte(r.Mode)) == nil {
		return mode, nil
	}
	return 0, fmt.Errorf("the mode is %.32q, and must be %s", r.Mode, modeNames)
}

func checkName(name string) error {
	if name == "" || len(name) > lock.MaxNameBytes {
		return fmt.Errorf("the lock's name has %d bytes, and must have 1 to %d", len(name), lock.MaxNameBytes)
	}
	return nil
}
