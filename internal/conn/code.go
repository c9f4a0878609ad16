package conn

import (
	"errors"
	"fmt"
	"io/fs"
)

// A Code is the status of a reply, corosync's cs_error_t.
type Code int32

// The codes that this package acts on. Package ipc names them all.
const (
	CodeOK           Code = 1
	CodeTryAgain     Code = 6
	CodeAccess       Code = 11
	CodeNotSupported Code = 19
)

var codes = map[Code]struct{ name, sentence string }{
	1:   {"OK", "corosync reports success"},
	2:   {"ERR_LIBRARY", "corosync could not process the request"},
	3:   {"ERR_VERSION", "corosync does not accept this version of the request"},
	4:   {"ERR_INIT", "the service in corosync is not initialised"},
	5:   {"ERR_TIMEOUT", "corosync ran out of time for the request"},
	6:   {"ERR_TRY_AGAIN", "corosync cannot take the request yet: a membership change is under way, its send queue is full, or an earlier request is still going round"},
	7:   {"ERR_INVALID_PARAM", "corosync refuses a parameter, or does not know the request"},
	8:   {"ERR_NO_MEMORY", "corosync is out of memory"},
	9:   {"ERR_BAD_HANDLE", "corosync does not know the handle on this connection"},
	10:  {"ERR_BUSY", "corosync is busy with something that conflicts with the request"},
	11:  {"ERR_ACCESS", "corosync does not permit the request"},
	12:  {"ERR_NOT_EXIST", "what the request names does not exist"},
	13:  {"ERR_NAME_TOO_LONG", "corosync refuses the name's length or characters"},
	14:  {"ERR_EXIST", "what the request would create exists already"},
	15:  {"ERR_NO_SPACE", "corosync has no space left for the request"},
	16:  {"ERR_INTERRUPT", "a membership change interrupted the request"},
	17:  {"ERR_NAME_NOT_FOUND", "corosync does not know the name or node"},
	18:  {"ERR_NO_RESOURCES", "corosync is out of descriptors or another resource"},
	19:  {"ERR_NOT_SUPPORTED", "this corosync does not support the request"},
	20:  {"ERR_BAD_OPERATION", "the request is not valid in corosync's present state"},
	21:  {"ERR_FAILED_OPERATION", "corosync tried the request and failed"},
	22:  {"ERR_MESSAGE_ERROR", "the request does not match the cluster's present state"},
	23:  {"ERR_QUEUE_FULL", "a queue in corosync is full"},
	24:  {"ERR_QUEUE_NOT_AVAILABLE", "a queue in corosync is not available"},
	25:  {"ERR_BAD_FLAGS", "corosync refuses the request's flags"},
	26:  {"ERR_TOO_BIG", "the request is too big for corosync"},
	27:  {"ERR_NO_SECTIONS", "there are no more entries"},
	28:  {"ERR_CONTEXT_NOT_FOUND", "corosync does not know the context"},
	30:  {"ERR_TOO_MANY_GROUPS", "corosync has too many groups"},
	100: {"ERR_SECURITY", "corosync refuses the request for security reasons"},
}

// Error returns a sentence, followed by the code's name and number in C.
func (c Code) Error() string {
	known, ok := codes[c]
	if !ok {
		return fmt.Sprintf("corosync answered with the unknown code %d", int32(c))
	}
	return fmt.Sprintf("%s (CS_%s, %d)", known.sentence, known.name, int32(c))
}

// Is matches the standard library's errors of the same meaning.
func (c Code) Is(target error) bool {
	return c == CodeAccess && target == fs.ErrPermission || c == CodeNotSupported && target == errors.ErrUnsupported
}
