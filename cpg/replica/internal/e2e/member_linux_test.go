package e2e

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"log"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/go-corosync/corosync/cpg/replica"
	"github.com/go-corosync/corosync/cpg/replica/internal/store"
	"github.com/go-corosync/corosync/cpg/replica/internal/testhook"
	"github.com/go-corosync/corosync/internal/testutil/faults"
	"github.com/go-corosync/corosync/ipc"
)

// asMember makes the test binary a member of a soak. Its argument is then its directory.
const asMember = "GO_COROSYNC_TEST_AS_REPLICA"

// A report is one line of a member's output.
type report struct {
	Kind string
	// ID is a command's. Position is its result, or the length of the list in a read.
	ID, Position uint64
	Call, Return int64
	List         []uint64
}

const (
	began    = "began"
	applied  = "applied"
	notSent  = "not sent"
	read     = "read"
	isVoter  = "voter"
	theFinal = "final list"
)

var reporting sync.Mutex

func tell(r report) {
	r.Return = faults.Now()
	reporting.Lock()
	defer reporting.Unlock()
	if err := json.NewEncoder(os.Stdout).Encode(r); err != nil {
		log.Panic(err)
	}
}

// runMember works until it gets SIGTERM, and then reports its list.
func runMember(dir string) {
	ctx, l := context.Background(), new(list)
	working, stop := signal.NotifyContext(ctx, syscall.SIGTERM)
	defer stop()
	r, err := replica.Open(testhook.With(ctx, func(s *testhook.Settings) {
		shortLog(s)
		s.FS = forgetfulFS{s.FS}
	}), "soak", l, &replica.Config{Dir: dir, IPC: ipc.Config{Logger: slog.Default()}})
	if err != nil {
		log.Panic(err)
	}
	go func() {
		if r.WaitVoter(ctx) == nil {
			tell(report{Kind: isVoter})
		}
	}()
	var workers sync.WaitGroup
	for range 3 {
		workers.Go(func() {
			for working.Err() == nil {
				work(working, r, l)
				time.Sleep(rand.N(100 * time.Millisecond))
			}
		})
	}
	go func() {
		workers.Wait()
		if r.Barrier(ctx) == nil {
			tell(report{Kind: theFinal, List: l.read()})
		}
	}()
	<-r.Done()
	log.Panic(r.Err())
}

// work makes one call. Half of them last through faults, and many of the others are
// cancelled while they are on their way.
func work(ctx context.Context, r *replica.Replica, l *list) {
	if rand.IntN(2) == 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, rand.N(time.Millisecond<<rand.IntN(10)))
		defer cancel()
	}
	op := report{Call: faults.Now()}
	if rand.IntN(3) == 0 {
		if r.Barrier(ctx) == nil {
			op.Kind, op.Position = read, uint64(len(l.read()))
			tell(op)
		}
		return
	}
	op.Kind, op.ID = began, rand.Uint64()
	tell(op)
	switch result, err := r.Apply(ctx, command(op.ID)); {
	case err == nil:
		op.Kind, op.Position = applied, binary.LittleEndian.Uint64(result)
		tell(op)
	case errors.Is(err, ipc.ErrNotSent):
		op.Kind = notSent
		tell(op)
	case !errors.Is(err, ipc.ErrUnconfirmed):
		log.Panic(err)
	}
}

// A forgetfulFS keeps writes in the process until their sync, so that kill -9 loses
// them as a power cut would.
type forgetfulFS struct{ store.FS }

func (f forgetfulFS) Create(name string) (store.File, error) {
	file, err := f.FS.Create(name)
	return &forgetfulFile{File: file}, err
}

type forgetfulFile struct {
	store.File
	writes []func() error
}

func (f *forgetfulFile) WriteAt(data []byte, offset int64) (int, error) {
	data = bytes.Clone(data)
	f.writes = append(f.writes, func() error {
		_, err := f.File.WriteAt(data, offset)
		return err
	})
	return len(data), nil
}

func (f *forgetfulFile) Sync() error {
	for ; len(f.writes) > 0; f.writes = f.writes[1:] {
		if err := f.writes[0](); err != nil {
			return err
		}
	}
	return f.File.Sync()
}
