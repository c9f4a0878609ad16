package config

import (
	"bytes"
	"encoding/gob"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheDigestCoversWhatMustBeTheSameOnAllNodes(t *testing.T) {
	fresh := func() *Service {
		return &Service{Name: "a", Nodes: []string{"x", "y"}, Avoid: []string{"b", "c"}, Resources: []Resource{
			{Agent: "ocf:a:b", Params: map[string]string{"p": "é", "q": "2"}},
			{Address: netip.MustParsePrefix("10.0.0.5/24")}, {Unit: "u.service"}, {Command: []string{"a", "b"}},
		}}
	}
	base := fresh()
	assert.Equal(t, "c5ae166913634158", base.Digest(), "nodes of different releases compare it")
	for i, c := range []struct {
		change                    func(*Service)
		sameDigest, sameResources bool
	}{
		{func(s *Service) { s.Monitor, s.MonitorEvery, s.Grace, s.MaxFailures, s.Delay = "m", 1, 1, 1, 1 }, true, true},
		{func(s *Service) { s.Avoid, s.Resources[1].Params = []string{"c", "b", "c"}, map[string]string{} }, true, true},
		{func(s *Service) {
			var b bytes.Buffer
			require.NoError(t, gob.NewEncoder(&b).Encode(base))
			*s = Service{}
			require.NoError(t, gob.NewDecoder(&b).Decode(s))
		}, true, true},
		{func(s *Service) { s.Name = "z" }, false, true},
		{func(s *Service) { s.Nodes = []string{"y", "x"} }, false, true},
		{func(s *Service) { s.Failback = true }, false, true},
		{func(s *Service) { s.With = "d" }, false, true},
		{func(s *Service) { s.Avoid = nil }, false, true},
		{func(s *Service) { s.Resources[0].Agent = "ocf:a:c" }, false, false},
		{func(s *Service) { s.Resources[0].Params["q"] = "3" }, false, false},
		{func(s *Service) { s.Resources[1].Address = netip.MustParsePrefix("10.0.0.5/16") }, false, false},
		{func(s *Service) { s.Resources[1].Interface = "eth0" }, false, false},
		{func(s *Service) { s.Resources[2].Unit = "v.service" }, false, false},
		{func(s *Service) { s.Resources[3].Command = []string{"a b"} }, false, false},
		{func(s *Service) { s.Resources[3].Stop = "s" }, false, false},
		{func(s *Service) { s.Resources[0], s.Resources[1] = s.Resources[1], s.Resources[0] }, false, false},
	} {
		s := fresh()
		c.change(s)
		assert.Equal(t, c.sameDigest, s.Digest() == base.Digest(), i)
		assert.Equal(t, c.sameResources, s.SameResources(base), i)
	}
}

func TestProtectionNamesWhatIsConfigured(t *testing.T) {
	for want, c := range map[string]Config{
		"lease": {}, "none": {Fence: Fence{None: true}}, "watchdog": {Watchdog: "/w"},
		"fence": {Fence: Fence{Agent: "a"}}, "watchdog and fence": {Watchdog: "/w", Fence: Fence{Command: "c"}},
	} {
		assert.Equal(t, want, c.Protection())
	}
}
