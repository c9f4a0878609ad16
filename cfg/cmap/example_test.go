package cmap_test

import (
	"context"
	"fmt"
	"log"

	"github.com/go-corosync/corosync/cfg/cmap"
)

// A copy of some keys stays right through restarts of the daemon.
func ExampleWatch() {
	ctx := context.Background()
	w, err := cmap.Watch(ctx, "runtime.members.", nil)
	if err != nil {
		log.Print(err)
		return
	}
	defer w.Close()

	keys := map[string]cmap.Value{}
	for e, err := range w.Events(ctx) {
		if err != nil {
			log.Print(err)
			return
		}
		switch e.Kind {
		case cmap.Connected:
			for _, entry := range e.Snapshot {
				keys[entry.Key] = entry.Value
			}
		case cmap.Added, cmap.Modified:
			keys[e.Key] = e.Value
		case cmap.Deleted:
			delete(keys, e.Key)
		case cmap.Disconnected:
			clear(keys)
		}
	}
}

func ExampleAs() {
	v := cmap.ValueOf(uint32(3000))
	fmt.Println(v.Type(), v)
	fmt.Println(cmap.As[uint32](v))
	fmt.Println(cmap.As[int32](v))
	// Output:
	// u32 3000
	// 3000 <nil>
	// 0 wrong type: the value is u32, not i32
}
