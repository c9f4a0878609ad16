package contracts

import (
	"os"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) {
	if dir := os.Getenv(pausedEnv); dir != "" {
		reportStalls(dir)
	}
	goleak.VerifyTestMain(m)
}
