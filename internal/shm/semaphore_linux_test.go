package shm

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/testenv"
)

func TestSemaphoresWorkWithTheCLibraries(t *testing.T) {
	type library struct {
		compile []string
		layout  Semaphore
	}
	libraries := map[string]library{
		"glibc": {[]string{"gcc"}, &glibc64{}},
		"musl":  {[]string{"musl-gcc", "-static"}, &musl{}},
	}
	if runtime.GOARCH == "amd64" {
		libraries["glibc32"] = library{[]string{"gcc", "-m32"}, &glibc32{}}
	}
	for name, lib := range libraries {
		t.Run(name, func(t *testing.T) {
			const posts = 3000
			const limit = time.Minute
			ctx, cancel := context.WithTimeout(t.Context(), limit)
			defer cancel()
			program, file := filepath.Join(t.TempDir(), "semaphore"), filepath.Join(t.TempDir(), "shared")
			testenv.Run(t, exec.Command(lib.compile[0], append(lib.compile[1:], "-O2", "-pthread", "-o", program, "testdata/semaphore.c")...))
			require.NoError(t, os.WriteFile(file, make([]byte, 128), 0o600))

			peer := exec.CommandContext(ctx, program, file, strconv.Itoa(posts))
			stdout, err := peer.StdoutPipe()
			require.NoError(t, err)
			require.NoError(t, peer.Start())
			var size int
			_, err = fmt.Fscan(stdout, &size)
			require.NoError(t, err)
			mem, _, err := mapFile(file, 1)
			require.NoError(t, err)
			defer mem.unmap()
			requests, err := newSemaphore(mem[:size])
			require.NoError(t, err)
			replies, err := newSemaphore(mem[64:][:size])
			require.NoError(t, err)
			require.IsType(t, lib.layout, replies)

			// A wake-up that either side misses takes the whole limit.
			for sent := 0; sent < posts; {
				batch := min(1+sent%4, posts-sent)
				requests.Post(batch)
				for got := replies.Take(batch); got < batch; got += replies.Take(batch - got) {
					replies.Sleep(limit)
					require.NoError(t, ctx.Err())
				}
				sent += batch
			}
			require.NoError(t, peer.Wait())
			assert.Zero(t, replies.Take(1))
		})
	}
}

// Since version 1.2.4, musl's sleepers set the top bit of the value.
func TestMuslSleeperMarksAreNoValue(t *testing.T) {
	for _, mark := range []uint32{minusOne, 1 << 31} {
		mem := make(memory, 32)
		s, err := newSemaphore(mem)
		require.NoError(t, err)
		mem.u32(0).Store(mark)
		assert.Zero(t, s.Take(5))
		s.Post(2)
		assert.Equal(t, uint32(2), mem.u32(0).Load())
		assert.Equal(t, 2, s.Take(5))
	}
}
