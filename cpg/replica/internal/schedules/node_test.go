package schedules

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"syscall"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/replica/internal/apply"
	"github.com/go-corosync/corosync/cpg/replica/internal/core"
	"github.com/go-corosync/corosync/cpg/replica/internal/format"
	"github.com/go-corosync/corosync/cpg/replica/internal/memdisk"
	"github.com/go-corosync/corosync/cpg/replica/internal/store"
	"github.com/go-corosync/corosync/internal/varint"
	"github.com/go-corosync/corosync/ipc"
)

// A node has a disk, and perhaps a process.
type node struct {
	w    *world
	id   ipc.NodeID
	disk *memdisk.Disk
	// side is its part of the network.
	side int
	// ended is the error that the last process has ended with by itself.
	ended error
	// odd makes its Machines give other results.
	odd bool
	*process
}

// A process is one run of a replica. It does the work of package replica's goroutines.
type process struct {
	member  cpg.Member
	core    *core.Core
	dir     *store.Dir
	applier *apply.Applier
	machine *machine

	// These stop all of the process, or one of its workers.
	frozen, diskStuck, machineStuck bool
	// deaf, if not nil, says which frames the process misses.
	deaf func(from *node, frame []byte) bool

	inbox         []func()
	frames        [][]byte
	updates       []*format.Update
	tasks, images []*apply.Task
	ops           []*store.Op
	restores      int
	notes         []core.Line
	// durable is what a power cut would leave of the log.
	durable format.Update
}

func (n *node) up() bool { return n.process != nil }

func (n *node) start() {
	w := n.w
	w.pids++
	p := &process{member: cpg.Member{Node: n.id, PID: w.pids}, dir: store.New(n.disk), machine: &machine{w: w, odd: n.odd}}
	n.process, n.ended = p, nil
	content, err := p.dir.Load()
	if err == nil {
		random := rand.New(rand.NewPCG(w.random.Uint64(), 0))
		p.core, content, err = core.New(core.Config{Name: "test", Node: n.id, Voters: w.firstVoters, AllNodes: len(w.firstVoters) == len(w.nodes), Limits: w.limits, Random: random}, content)
	}
	if err != nil {
		n.end(err)
		return
	}
	p.applier = apply.New(p.machine, n, p.core.Session())
	if s := content.Head.Snapshot; s.File != 0 {
		err = p.applier.Run(context.Background(), &apply.Task{Restore: &s})
	}
	if err == nil {
		err = p.dir.Begin(content)
	}
	if err != nil {
		n.end(err)
		return
	}
	n.noteDurable()
	// A real replica, too, can get events before its first Flush.
	p.core.Connected()
	p.core.GroupSize(len(n.group()) + n.w.others)
	for _, other := range n.group() {
		other.tellLeft(cpg.Member{})
	}
}

// group returns the nodes whose process is on this node's side.
func (n *node) group() []*node {
	return slices.DeleteFunc(slices.Clone(n.w.nodes), func(other *node) bool { return !other.up() || other.side != n.side })
}

// ReadSnapshot can lose the sessions, as a planted bug.
func (n *node) ReadSnapshot(s format.Snapshot, read func(*bufio.Reader) error) error {
	return n.dir.ReadSnapshot(s, func(r *bufio.Reader) error {
		if n.w.bug != noSessions {
			return read(r)
		}
		data, _ := io.ReadAll(r)
		d := varint.Decoder{Rest: data}
		version, _ := d.Uint(), d.Bytes()
		return read(bufio.NewReader(bytes.NewReader(append(varint.AppendBytes(varint.AppendUints(nil, version), []byte{0}), d.Rest...))))
	})
}

// kill ends the process. Its disk keeps all that was written.
func (n *node) kill() {
	if !n.up() {
		return
	}
	p := n.process
	n.process = nil
	if p.core != nil {
		p.core.End(errKilled)
		n.w.finished(p, p.core.Flush().Finished)
	}
	for _, other := range n.group() {
		if !n.w.noHints {
			other.tellLeft(p.member)
		}
	}
}

func (n *node) powerCut() {
	n.kill()
	n.disk.PowerCycle(n.w.random, []float64{0, 0.5, 0.9}[n.w.random.IntN(3)])
}

// wipe gives the node an empty disk.
func (n *node) wipe() {
	n.kill()
	n.w.trace("node %d is wiped", n.id)
	old, _ := store.New(n.disk).Load()
	n.disk, n.ended = memdisk.New(), nil
	n.disk.IgnoreSyncs = n.w.bug == missingSync
	if n.w.bug == reusedID && old.Head != nil {
		head := format.Head{Name: old.Head.Name, Node: n.id, ID: old.Head.ID, Incarnation: old.Head.Incarnation}
		n.w.must(store.New(n.disk).Write(format.Update{Head: &head}))
	}
}

func (n *node) end(err error) {
	n.ended = err
	n.w.trace("node %d ends: %v", n.id, err)
	if errors.Is(err, memdisk.ErrPowerCut) {
		n.powerCut()
		return
	}
	if errors.Is(err, syscall.EIO) {
		n.w.counts["failed writes"]++
	} else if !slices.ContainsFunc(n.w.expected, func(target error) bool { return errors.Is(err, target) }) {
		n.w.fail("node %d has ended: %v", n.id, err)
	}
	n.kill()
}

// tellLeft tells of a change of the group, in which a member may have left.
func (n *node) tellLeft(m cpg.Member) {
	c, size := n.core, len(n.group())+n.w.others
	n.inbox = append(n.inbox, func() {
		c.Left(m)
		c.GroupSize(size)
		c.Interrupted()
	})
}

func (n *node) input(feed func()) {
	feed()
	out := n.core.Flush()
	n.frames, n.tasks, n.ops = append(n.frames, out.Frames...), append(n.tasks, out.Tasks...), append(n.ops, out.Ops...)
	if out.Update != nil {
		n.updates = append(n.updates, out.Update)
	}
	if out.Check && len(n.updates) == 0 {
		n.updates = append(n.updates, nil)
	}
	n.checkPromises(out)
	n.notes = append(n.notes, out.Log...)
	for _, note := range out.Log {
		n.w.trace("node %d: %s", n.id, note.Text)
	}
	n.w.finished(n.process, out.Finished)
	if err := n.core.Err(); err != nil {
		n.end(err)
	}
}

// after tells the core of work that is done, unless that has failed.
func (n *node) after(err error, feed func()) {
	if err != nil {
		n.end(err)
	} else {
		n.input(feed)
	}
}

func pop[T any](queue *[]T) T {
	first := (*queue)[0]
	*queue = (*queue)[1:]
	return first
}

// work lets one of the workers that have something to do take one step.
func (n *node) work() {
	if !n.up() || n.frozen || len(n.inbox)+len(n.frames)+len(n.updates)+len(n.tasks)+len(n.images)+len(n.ops) == 0 {
		return
	}
	const workers = 6
	first := n.w.random.IntN(workers)
	for i := range workers {
		switch worker := (first + i) % workers; {
		case worker == 0 && len(n.inbox) > 0:
			n.input(func() {
				for range 1 + n.w.random.IntN(len(n.inbox)) {
					if n.core.Err() == nil {
						pop(&n.inbox)()
					}
				}
			})
		case worker == 1 && len(n.frames) > 0 && !n.w.ringStalled && (n.w.bytesPerStep == 0 || n.w.debt == 0):
			n.w.broadcast(n, pop(&n.frames))
		case worker == 2 && len(n.updates) > 0 && !n.diskStuck:
			n.write(pop(&n.updates))
		case worker == 3 && len(n.tasks) > 0 && !n.machineStuck:
			n.runTask(pop(&n.tasks))
		case worker == 4 && len(n.images) > 0 && !n.diskStuck:
			t := pop(&n.images)
			n.after(n.dir.WriteSnapshot(t.Save, t.Image), func() { n.core.Saved(*t.Save) })
		case worker == 5 && len(n.ops) > 0 && !n.diskStuck:
			op := pop(&n.ops)
			n.after(n.dir.Do(op), func() {
				if op.Action == store.Remove {
					n.checkOpens(n.disk)
				}
				n.core.OpDone(op)
			})
		default:
			continue
		}
		return
	}
}

func (n *node) write(u *format.Update) {
	if u == nil {
		n.after(n.dir.Check(), func() {})
		return
	}
	n.after(n.dir.Write(*u), func() {
		n.noteDurable()
		n.core.Written()
	})
}

// stop ends the process as Close does.
func (n *node) stop() {
	if n.up() {
		n.core.End(ipc.ErrClosed)
		if u := n.core.LastUpdate(); u != nil {
			_ = n.dir.Write(*u)
		}
		_ = n.dir.Close()
		n.kill()
	}
}

func (n *node) runTask(t *apply.Task) {
	err := n.applier.Run(context.Background(), t)
	if t.Image != nil {
		n.images = append(n.images, t)
	}
	if t.Restore != nil {
		n.restores++
		n.w.counts["transfers"]++
	}
	if len(t.Answers) > 0 {
		n.inbox = append(n.inbox, n.core.Gathered)
	}
	n.after(err, func() { n.core.Applied(t) })
}

// A machine lists the ids of its commands, and answers each with its position.
type machine struct {
	w   *world
	odd bool
	ids []uint64
}

func (m *machine) Apply(command []byte) []byte {
	id := binary.LittleEndian.Uint64(command)
	m.w.applied(len(m.ids), id)
	m.ids = append(m.ids, id)
	result := binary.LittleEndian.AppendUint64(nil, uint64(len(m.ids)-1))
	if m.odd {
		result = append(result, byte(m.w.random.Uint32()), byte(m.w.random.Uint32()))
	}
	return result
}

func (m *machine) Snapshot() (io.WriterTo, error) {
	data, err := binary.Append(nil, binary.LittleEndian, m.ids)
	return bytes.NewReader(append(data, make([]byte, m.w.ballast)...)), err
}

func (m *machine) Restore(r io.Reader) error {
	data, err := io.ReadAll(r)
	m.ids = nil
	for id := range slices.Chunk(data[:len(data)-m.w.ballast], 8) {
		m.ids = append(m.ids, binary.LittleEndian.Uint64(id))
	}
	if h := m.w.history; !m.w.rolledBack && (len(m.ids) > len(h) || !slices.Equal(m.ids, h[:len(m.ids)])) {
		m.w.fail("a snapshot is not a beginning of the history")
	}
	return err
}
