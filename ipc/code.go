package ipc

import "github.com/go-corosync/corosync/internal/conn"

// A Code is a refusal by the daemon: an int32 with the value of a cs_error_t.
// It is an error whose message is a sentence, and [errors.Is] and [errors.As]
// find it. CodeAccess also matches [io/fs.ErrPermission], and CodeNotSupported
// [errors.ErrUnsupported].
type Code = conn.Code

// The values of cs_error_t. The library waits out CodeTryAgain, so a program
// meets it only as the last cause of a call whose context has ended.
const (
	CodeOK                Code = conn.CodeOK
	CodeLibrary           Code = 2
	CodeVersion           Code = 3
	CodeInit              Code = 4
	CodeTimeout           Code = 5
	CodeTryAgain          Code = conn.CodeTryAgain
	CodeInvalidParam      Code = 7
	CodeNoMemory          Code = 8
	CodeBadHandle         Code = 9
	CodeBusy              Code = 10
	CodeAccess            Code = conn.CodeAccess
	CodeNotExist          Code = 12
	CodeNameTooLong       Code = 13
	CodeExist             Code = 14
	CodeNoSpace           Code = 15
	CodeInterrupt         Code = 16
	CodeNameNotFound      Code = 17
	CodeNoResources       Code = 18
	CodeNotSupported      Code = conn.CodeNotSupported
	CodeBadOperation      Code = 20
	CodeFailedOperation   Code = 21
	CodeMessageError      Code = 22
	CodeQueueFull         Code = 23
	CodeQueueNotAvailable Code = 24
	CodeBadFlags          Code = 25
	CodeTooBig            Code = 26
	CodeNoSections        Code = 27
	CodeContextNotFound   Code = 28
	CodeTooManyGroups     Code = 30
	CodeSecurity          Code = 100
)
