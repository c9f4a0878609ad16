//go:build !linux

package resource

import "errors"

// rtnetlink only lets programs compile.
type rtnetlink struct{}

func dialRtnetlink() (*rtnetlink, error)        { return nil, errors.ErrUnsupported }
func (*rtnetlink) close()                       {}
func (*rtnetlink) watch(chan<- struct{})        {}
func (*rtnetlink) list() ([]ifAddr, error)      { return nil, errors.ErrUnsupported }
func (*rtnetlink) put(ifAddr, uint32) error     { return errors.ErrUnsupported }
func (*rtnetlink) remove(ifAddr) error          { return errors.ErrUnsupported }
func (*rtnetlink) promoteSecondaries(int) error { return errors.ErrUnsupported }
func (*rtnetlink) permitted() error             { return errors.ErrUnsupported }
