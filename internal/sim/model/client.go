package model

import (
	"fmt"
	"iter"
	"slices"

	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

// A Service is the name of one of a daemon's sockets.
type Service string

// The services.
const (
	CPG        Service = "cpg"
	Quorum     Service = "quorum"
	VoteQuorum Service = "votequorum"
	CFG        Service = "cfg"
	CMap       Service = "cmap"
)

// Services returns what the daemon listens on.
func (n *Node) Services() []Service {
	services := []Service{CMap, CFG, CPG}
	if n.daemon.votes != nil {
		services = append(services, VoteQuorum)
	}
	return append(services, Quorum)
}

// A Client is one connection to one service of a daemon.
type Client struct {
	d          *daemon
	service    Service
	maxMessage int
	lastHandle uint64
	address    int // names it in the statistics
	requests   uint64

	// Each service has its own.
	cpg    cpgClient
	quorum quorumClient // votequorum's too
	cfg    cfgClient
	cmap   cmapClient
}

// Connect returns a new client, which takes messages of up to maxMessage bytes.
func (n *Node) Connect(service Service, maxMessage int) *Client {
	c := &Client{d: n.daemon, service: service, maxMessage: maxMessage, address: n.daemon.freeAddress()}
	c.d.clients = append(c.d.clients, c)
	c.d.publishConnections()
	return c
}

// Disconnect tells the daemon that the client has gone.
func (c *Client) Disconnect() {
	c.d.clients = slices.DeleteFunc(c.d.clients, func(other *Client) bool { return other == c })
	c.d.publishConnections()
	c.abandonGroup()
	c.abandonShutdown()
	c.removeStats()
}

// clientsOf yields the clients of one service.
func (d *daemon) clientsOf(service Service) iter.Seq[*Client] {
	return func(yield func(*Client) bool) {
		for _, c := range d.clients {
			if c.service == service && !yield(c) {
				return
			}
		}
	}
}

// A request is an entry in a service's table, whose index is the request's id.
type request struct {
	serve     func(*Client, *wire.Reader) // nil if it is not simulated
	size      int                         // of the fixed part
	since     Version
	refusable bool // a busy daemon answers TRY_AGAIN
}

var requests = map[Service][]request{
	CPG:        cpgRequests,
	Quorum:     quorumRequests,
	VoteQuorum: voteRequests,
	CFG:        cfgRequests,
	CMap:       cmapRequests,
}

// Request has the daemon serve one request, which it does not keep.
func (c *Client) Request(msg []byte) {
	d, table, r := c.d, requests[c.service], wire.NewReader(msg)
	c.requests++
	id := int(r.ID())
	known := id >= 0 && id < len(table) && table[id].since <= d.version
	switch {
	case !known && d.version == V24:
		err := fmt.Errorf("node %d plays corosync %v, and was sent %s request %d, which it does not know and which crashes it",
			d.id, d.version, c.service, id)
		d.cluster.misuse = append(d.cluster.misuse, err)
		d.end(Crash, err.Error())
	case !known:
		c.refuse(ipc.CodeInvalidParam)
	case table[id].serve == nil:
		d.logf("%s request %d is not simulated", c.service, id)
		c.refuse(ipc.CodeNotSupported)
	case len(msg) < table[id].size:
		c.malformed(&r)
	case table[id].refusable && countDown(&d.toRefuse):
		d.logf("answered TRY_AGAIN to %s request %d, as the test has asked", c.service, id)
		c.refuse(ipc.CodeTryAgain)
	default:
		table[id].serve(c, &r)
	}
}

// malformed turns down a request that is too short, where a real daemon would
// read past its end.
func (c *Client) malformed(r *wire.Reader) {
	c.d.logf("%s request %d is too short", c.service, r.ID())
	if c.service != CPG || r.ID() != multicastRequest {
		c.refuse(ipc.CodeInvalidParam)
	}
}

// newMessage returns a reply or event that reports success.
func newMessage(id int32, size int) wire.Message {
	m := wire.NewMessage(id, size)
	m.SetStatus(int32(ipc.CodeOK))
	return m
}

// putNodes stores a list of node ids at off.
func putNodes(m wire.Message, off int, nodes []ipc.NodeID) {
	for i, id := range nodes {
		m.PutU32(off+4*i, uint32(id))
	}
}

// bit returns 1 for true.
func bit(set bool) uint32 {
	if set {
		return 1
	}
	return 0
}

func (c *Client) reply(m wire.Message) { c.d.cluster.emit(Effect{Kind: Reply, Client: c, Message: m}) }
func (c *Client) event(m wire.Message) { c.d.cluster.emit(Effect{Kind: Event, Client: c, Message: m}) }

// status sends a reply that is only a header.
func (c *Client) status(id int32, code ipc.Code) {
	m := wire.NewMessage(id, wire.ReplyHeaderSize)
	m.SetStatus(int32(code))
	c.reply(m)
}

// refuse sends what any request can get in place of its own reply.
func (c *Client) refuse(code ipc.Code) { c.status(0, code) }

// replyNumber sends a reply whose body is one number.
func (c *Client) replyNumber(id int32, n uint32) {
	m := newMessage(id, wire.ReplyHeaderSize+8)
	m.PutU32(wire.ReplyHeaderSize, n)
	c.reply(m)
}

// replyHandle sends a reply whose body is a handle or cookie.
func (c *Client) replyHandle(id int32, handle uint64) {
	m := newMessage(id, wire.ReplyHeaderSize+8)
	m.PutU64(wire.ReplyHeaderSize, handle)
	c.reply(m)
}

// handleAt is where a request names an iterator or a track.
const handleAt = 16

func (c *Client) newHandle() uint64 {
	c.lastHandle++
	return c.lastHandle
}
