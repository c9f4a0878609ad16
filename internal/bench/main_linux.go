package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

var (
	rounds   = flag.Int("pairs", 11, "measure each row of compare this many times on each side")
	duration = flag.Duration("time", 500*time.Millisecond, "the length of one measurement")
	profile  = flag.String("cpuprofile", "", "write the CPU profile of our side's last measurement to this file")
	role     = flag.String("worker", "", "internal: do one measurement, as this side's child process")

	only  = regexp.MustCompile("")
	bases []string
)

func main() {
	flag.TextVar(only, "run", only, "run only the rows of compare whose label and node count match this `regexp`")
	flag.Func("base", "measure this other build of bench in compare too, such as a release's; may be repeated", func(program string) error {
		program, err := filepath.Abs(program)
		bases = append(bases, program)
		return err
	})
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if *role != "" {
		return work(ctx, *role, flag.Args())
	}
	sections := map[string]func(context.Context) error{"compare": compare, "scale": scale, "faults": faults}
	names := flag.Args()
	if len(names) == 0 {
		names = []string{"compare", "scale", "faults"}
	}
	for _, name := range names {
		if sections[name] == nil {
			return fmt.Errorf("%q is none of compare, scale and faults", name)
		}
		if err := sections[name](ctx); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func heading(columns ...string) {
	fmt.Println()
	row(columns...)
	fmt.Println("|" + strings.Repeat("---|", len(columns)))
}

func row(cells ...string) { fmt.Println("| " + strings.Join(cells, " | ") + " |") }
