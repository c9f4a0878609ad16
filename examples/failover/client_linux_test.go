package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc"
)

const webAddress = "10.77.0.50"

// serveWeb answers with its node's name. Given a directory, it notes there its process id, and any twin.
func serveWeb(args []string) error {
	node, _ := os.Hostname()
	for _, dir := range args {
		fd, err := syscall.Open(dir+"/web.once", syscall.O_CREAT|syscall.O_RDWR, 0o600)
		if err != nil {
			return err
		}
		if syscall.Flock(fd, syscall.LOCK_EX|syscall.LOCK_NB) != nil {
			return os.WriteFile(dir+"/overlaps", []byte(node+"\n"), 0o600)
		}
		if err := os.WriteFile(dir+"/web."+node, fmt.Appendln(nil, os.Getpid()), 0o600); err != nil {
			return err
		}
	}
	return http.ListenAndServe(":8080", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, node) }))
}

// keepAsking takes an address, a pause and a time limit. It prints the time and the outcome of each request.
func keepAsking(args []string) error {
	every, _ := time.ParseDuration(args[1])
	limit, _ := time.ParseDuration(args[2])
	c := &http.Client{Timeout: limit, Transport: &http.Transport{DisableKeepAlives: true}}
	for ; ; time.Sleep(every) {
		go func() {
			var page []byte
			response, err := c.Get("http://" + args[0] + ":8080/")
			if err == nil {
				defer response.Body.Close()
				page, err = io.ReadAll(response.Body)
			}
			if err != nil {
				page = []byte("lost")
			}
			fmt.Println(time.Now().UnixMicro(), string(page))
		}()
	}
}

// A client keeps asking a web server from outside the cluster.
type client struct {
	r       *rig
	address string
	answers *testenv.Output
}

// newClient also has the address watched.
func (r *rig) newClient(every, limit time.Duration) *client {
	r.watch(webAddress)
	return &client{r, webAddress, testenv.Start(r.tb, nil, func(context.Context) *exec.Cmd {
		return testenv.Isolate(r.outside.Command(r.tb.Context(), r.expand("@test"), "web-client", webAddress, every.String(), limit.String()))
	}).Stdout}
}

// mark returns a position in the answers.
func (c *client) mark() int { return len(c.answers.String()) }

// since returns a line for each request that has ended after a mark. It has the time in microseconds, and a node's name or "lost".
func (c *client) since(mark int) string { return c.answers.String()[mark:] }

// awaitServed waits until the address is on one of some nodes, and new answers come from there. It returns that node.
func (c *client) awaitServed(from ...ipc.NodeID) (owner ipc.NodeID) {
	c.r.tb.Helper()
	mark := c.mark()
	c.r.until(fmt.Sprint("the client is served by one of ", from), func() bool {
		owners := c.r.owners(c.address)
		if len(owners) != 1 || !slices.Contains(from, owners[0]) {
			mark = c.mark()
			return false
		}
		owner = owners[0]
		return strings.Count(c.since(mark), c.r.Node(owner).Name()) > 1
	})
	return owner
}
