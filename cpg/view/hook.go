package view

import (
	"bytes"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/internal/viewhook"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/quorum"
)

func init() {
	viewhook.New = func() any {
		h := new(hook)
		h.m = machine{sink: h, maxMessage: cpg.DefaultMaxMessageBytes}
		return h
	}
}

// A hook is a [viewhook.Machine], and the sink of its machine.
type hook struct {
	m      machine
	events []Event
}

func (h *hook) Connect(epoch ipc.Epoch, self cpg.Member, incarnation uint64) {
	h.m.connect(epoch, Member{self, incarnation})
}

func (h *hook) Disconnect(cause error)                 { h.m.disconnect(cause) }
func (h *hook) Observe(e *cpg.Event)                   { h.m.observe(e) }
func (h *hook) ObserveQuorum(s quorum.State)           { h.m.observeQuorum(s) }
func (h *hook) Tick()                                  { h.m.tick() }
func (h *hook) Probe()                                 { h.m.probe() }
func (h *hook) HandOver(id uint64, state []byte) error { return h.m.handOver(ID(id), state) }
func (h *hook) SendHeartbeat(data []byte)              { h.m.sendHeartbeat(data) }
func (h *hook) RequestView()                           { h.m.requestView() }

func (h *hook) Send(id uint64, message []byte) {
	if h.m.checkMessage(ID(id), message) == nil {
		h.m.outbox.add(message)
	}
}

func (h *hook) Take() (events []Event, packets [][]byte, failure error) {
	for b := h.m.write(nil); b != nil; b = h.m.write(nil) {
		packets = append(packets, b)
	}
	events, h.events = h.events, nil
	return events, packets, h.m.failure
}

func (h *hook) push(e Event) error {
	h.force(e, false)
	return nil
}

func (h *hook) pushPack(epoch ipc.Epoch, v *View, from Member, body []byte) error {
	h.force(Event{Kind: Message, Epoch: epoch, View: v, From: from, Data: bytes.Clone(body)}, true)
	return nil
}

func (h *hook) force(e Event, packed bool) {
	for _, e.Data = range (&batch{e.Data, !packed}).messages(nil) {
		h.events = append(h.events, e)
	}
}
