package locksoak

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg/lock"
)

const (
	cr, cw = lock.ConcurrentRead, lock.ConcurrentWrite
	pr, pw = lock.Shared, lock.ProtectedWrite
	nl, ex = lock.Null, lock.Exclusive
)

func done(from, to lock.Mode, token uint64, call, ret int64) Op {
	return Op{Name: "a", From: from, To: to, Token: token, Outcome: Done, Call: call, Return: ret}
}

func TestTheCheckKnowsWhichModesConflict(t *testing.T) {
	for i, row := range []string{"yyyyyy", "yyyyy-", "yyy---", "yy-y--", "yy----", "y-----"} {
		for j, cell := range row {
			held, asked := nl+lock.Mode(i), nl+lock.Mode(j)
			err := check([]Op{done(0, held, 1, 1, 2), done(0, asked, 2, 3, 4)})
			assert.Equal(t, cell == 'y', err == nil, "%v and %v", held, asked)
		}
	}
}

func TestTheCheckRefusesBadHistories(t *testing.T) {
	for name, ops := range map[string][]Op{
		"an overlap":                    {done(0, ex, 1, 1, 2), done(0, ex, 2, 1, 4), done(ex, 0, 0, 5, 5), done(ex, 0, 0, 6, 6)},
		"a falling token":               {done(0, ex, 2, 1, 2), done(ex, 0, 0, 3, 3), done(0, ex, 1, 1, 5)},
		"a repeated token":              {done(0, ex, 2, 1, 2), done(ex, 0, 0, 3, 3), done(0, ex, 2, 4, 5)},
		"a conversion's falling token":  {done(0, ex, 2, 1, 2), done(ex, nl, 0, 3, 4), done(nl, ex, 1, 5, 6)},
		"a forbidden conversion":        {done(0, pr, 0, 1, 2), done(0, pr, 0, 1, 2), done(pr, pw, 0, 3, 4)},
		"a grant during a conversion":   {done(0, pr, 0, 1, 2), done(pr, ex, 1, 3, 8), done(0, cw, 0, 4, 5), done(cw, 0, 0, 6, 6)},
		"a grant after a cancelled one": {done(0, pr, 0, 1, 2), {Name: "a", From: pr, To: cw, Outcome: Cancelled, Call: 3, Return: 4}, done(0, cw, 0, 5, 6)},
		"an unlock of nothing":          {done(cr, 0, 0, 1, 1)},
	} {
		assert.ErrorContains(t, check(ops), "Illegal", name)
	}
}

func TestTheCheckAcceptsGoodHistories(t *testing.T) {
	for name, ops := range map[string][]Op{
		"a wait":                   {done(0, ex, 2, 1, 9), done(0, ex, 1, 2, 3), done(ex, 0, 0, 4, 4)},
		"a conversion that waits":  {done(0, pr, 0, 1, 2), done(0, pr, 0, 1, 2), done(pr, ex, 1, 3, 6), done(pr, 0, 0, 5, 5)},
		"a conversion that yields": {done(0, ex, 1, 1, 2), done(0, cr, 0, 3, 5), done(ex, pw, 0, 4, 6)},
		"two names":                {done(0, ex, 2, 1, 2), {Name: "b", To: ex, Token: 1, Outcome: Done, Call: 3, Return: 4}},
	} {
		assert.NoError(t, check(ops), name)
	}
}

func TestALockIsHeldUntilItsProcessDies(t *testing.T) {
	checkWith := func(grant Op, reported ...Op) error {
		var h history
		var output bytes.Buffer
		for _, op := range reported {
			require.NoError(t, json.NewEncoder(&output).Encode(op))
		}
		require.NoError(t, h.read(1, &output, func(Op) {}))
		h.died(1, 10, 10)
		return check(append(h.ops, grant))
	}
	held, early, late := done(0, ex, 1, 1, 2), done(0, pr, 0, 5, 6), done(0, pr, 0, 5, 11)
	assert.Error(t, checkWith(early, held))
	assert.NoError(t, checkWith(late, held))
	assert.NoError(t, checkWith(early, held, Op{Name: "a", From: ex, To: pr, Outcome: Begun, Call: 3, Return: 3}))
}
