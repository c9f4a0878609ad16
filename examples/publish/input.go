package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/examples/internal/cli"
)

// maxMessage is the longest message that members accept by default.
const maxMessage = cpg.DefaultMaxMessageBytes

// An input returns the next messages. It can return messages and an error
// together, and the messages then come first. The error is io.EOF at the end of
// the input. It stops waiting when the group has ended.
type input func(ctx context.Context, g *cpg.Group) ([][]byte, error)

func openInput(file *string, texts []string) (input, error) {
	var all [][]byte
	switch {
	case file != nil && len(texts) > 0:
		return nil, cli.BadUsage("give -file or TEXT, not both")
	case file != nil:
		data, err := readFile(*file)
		if err != nil {
			return nil, err
		}
		all = append(all, data)
	case len(texts) == 0:
		return lineInput(os.Stdin), nil
	}
	for _, text := range texts {
		all = append(all, []byte(text))
	}
	return func(context.Context, *cpg.Group) ([][]byte, error) { return all, io.EOF }, nil
}

func readFile(name string) (data []byte, err error) {
	f := os.Stdin
	if name != "-" {
		if f, err = os.Open(name); err != nil {
			return nil, err
		}
		defer f.Close()
	}
	if data, err = io.ReadAll(io.LimitReader(f, maxMessage+1)); len(data) > maxMessage {
		return nil, fmt.Errorf("%s is longer than a message can be (%d bytes)", f.Name(), maxMessage)
	}
	return data, err
}

// lineInput reads in the background, since a read cannot be cancelled.
func lineInput(r io.Reader) input {
	type result struct {
		lines [][]byte
		err   error
	}
	results := make(chan result)
	go func() {
		lines := lineReader{in: bufio.NewReaderSize(r, 64<<10)}
		for next := (result{}); next.err == nil; results <- next {
			next.lines, next.err = lines.batch()
		}
	}()
	return func(ctx context.Context, g *cpg.Group) ([][]byte, error) {
		select {
		case next := <-results:
			return next.lines, next.err
		case <-g.Done():
			return nil, g.Err()
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

type lineReader struct {
	in    *bufio.Reader
	count int
}

// batch waits for one line, and adds those that have already arrived whole.
func (r *lineReader) batch() (lines [][]byte, err error) {
	for {
		line, err := r.line()
		if err != nil {
			return lines, err
		}
		lines = append(lines, line)
		if ahead, _ := r.in.Peek(r.in.Buffered()); bytes.IndexByte(ahead, '\n') < 0 {
			return lines, nil
		}
	}
}

// line returns the next line without its LF or CRLF. The last may lack that.
func (r *lineReader) line() ([]byte, error) {
	r.count++
	var line []byte
	err := bufio.ErrBufferFull
	for errors.Is(err, bufio.ErrBufferFull) && len(line) <= maxMessage+len("\r\n") {
		var part []byte
		part, err = r.in.ReadSlice('\n')
		line = append(line, part...)
	}
	if err == nil {
		line = bytes.TrimSuffix(line[:len(line)-1], []byte("\r"))
	}
	first := r.count == 1
	if first {
		line = bytes.TrimPrefix(line, []byte("\uFEFF"))
	}
	switch {
	case first && (bytes.HasPrefix(line, []byte{0xFF, 0xFE}) || bytes.HasPrefix(line, []byte{0xFE, 0xFF})):
		return nil, errors.New("the input is UTF-16, which cannot be cut at LF; convert it to UTF-8, or send it whole with -file")
	case len(line) > maxMessage:
		return nil, fmt.Errorf("line %d is longer than a message can be (%d bytes); it and the rest were not sent", r.count, maxMessage)
	case errors.Is(err, io.EOF) && len(line) > 0:
		return line, nil
	}
	return line, err
}
