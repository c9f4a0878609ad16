package faults

import (
	"math/rand/v2"
	"os"
	"strconv"
	"testing"
)

// SeedEnv is the environment variable that gives [Seed] its value.
const SeedEnv = "COROSYNC_TEST_SEED"

// Seed returns the seed that the environment gives, or else a random one, and
// logs how to give it again.
func Seed(tb testing.TB) uint64 {
	tb.Helper()
	seed := uint64(rand.Uint32())
	if text := os.Getenv(SeedEnv); text != "" {
		var err error
		if seed, err = strconv.ParseUint(text, 10, 64); err != nil {
			tb.Fatalf("%s is %q: want a whole number", SeedEnv, text)
		}
	}
	tb.Logf("%s=%d", SeedEnv, seed)
	return seed
}
