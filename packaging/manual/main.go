// Manual makes a manual page and a bash completion for each program, from what its -h prints.
//
// Usage: manual DIR PROGRAM...
//
// It writes DIR/manual/NAME.1 and DIR/completions/NAME.
package main

import (
	"errors"
	"log"
	"os"
	"path/filepath"
)

func main() {
	if len(os.Args) < 3 {
		log.Fatal("usage: manual DIR PROGRAM...")
	}
	for _, path := range os.Args[2:] {
		if err := generate(os.Args[1], path); err != nil {
			log.Fatal(err)
		}
	}
}

func generate(dir, path string) error {
	p, err := readProgram(path)
	if err != nil {
		return err
	}
	write := func(folder, name, text string) error {
		folder = filepath.Join(dir, folder)
		return errors.Join(os.MkdirAll(folder, 0o755), os.WriteFile(filepath.Join(folder, name), []byte(text), 0o644))
	}
	return errors.Join(write("manual", p.name+".1", p.page()), write("completions", p.name, p.completion()))
}
