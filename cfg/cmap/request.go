package cmap

import (
	"context"
	"errors"
	"fmt"

	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

var keyRefusals = errs.Meanings[ipc.Code]{
	ipc.CodeNotExist: "there is no such key",
	ipc.CodeAccess:   "the key is read-only",
}

// get always asks with a buffer for the longest value, and never probes for the
// size first. A value could grow between the probe and the read. Also, the
// statistics map does not check the buffer's size, and some probes crash the
// daemon.
func (w *walker) get(ctx context.Context, key string) (Value, error) {
	const id, size, capacityAt = 2, 288, 280
	m := keyRequest(id, size, key)
	m.PutU64(capacityAt, MaxValueBytes+1)
	ask := w.Ask
	if w.stats != nil {
		ask = w.askInTurn
	}
	var v Value
	if err := ask(ctx, m, id, func(r *wire.Reader) { v = decodeGet(r) }); err != nil {
		return Value{}, keyRefusals.Explain(err)
	}
	return v, nil
}

func decodeGet(r *wire.Reader) Value {
	const lengthAt, typeAt, valueAt = 24, 32, 40
	return decodeValue(r, Type(r.U8(typeAt)), r.U64(lengthAt), valueAt)
}

func (w *walker) set(ctx context.Context, key string, typ Type, data string) error {
	const id, lengthAt, typeAt, valueAt = 0, 280, 288, 296
	// The daemon looks for a string's NUL whatever the length says, so one
	// follows every value. The longest string fits only if it is not counted.
	m := keyRequest(id, valueAt+len(data)+1, key)
	length := len(data)
	if typ == TypeString && length < MaxValueBytes {
		length++
	}
	m.PutU64(lengthAt, uint64(length))
	m[typeAt] = byte(typ)
	m.PutString(valueAt, data)
	return keyRefusals.Explain(w.askInTurn(ctx, m, id, nil))
}

func (w *walker) remove(ctx context.Context, key string) error {
	const id, size = 1, 280
	return keyRefusals.Explain(w.askInTurn(ctx, keyRequest(id, size, key), id, nil))
}

// adjust needs no turn, since it neither adds nor removes a key.
func (w *walker) adjust(ctx context.Context, key string, step int32) error {
	const id, size, stepAt = 3, 288, 280
	m := keyRequest(id, size, key)
	m.PutI32(stepAt, step)
	err := w.Ask(ctx, m, id, nil)
	if errors.Is(err, ipc.CodeInvalidParam) {
		return fmt.Errorf("%w: the value is not an integer: %w", ErrWrongType, err)
	}
	return keyRefusals.Explain(err)
}
