package store_test

import (
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/nodecurator/nodecurator/internal/server/consensus"
	"github.com/nodecurator/nodecurator/internal/server/consensus/consensustest"
	"github.com/nodecurator/nodecurator/internal/server/history"
	"github.com/nodecurator/nodecurator/internal/server/store"
	st "github.com/nodecurator/nodecurator/internal/server/store/storetest"
)

func TestABusyStorePausesBetweenCallsToEtcdAndStillReadsEachWrite(t *testing.T) {
	t.Parallel()
	consensustest.Each(t, func(t *testing.T, etcd *consensus.Etcd) {
		busy := func() *store.Store {
			s := store.New(store.Config{Etcd: etcd, Log: slog.New(slog.DiscardHandler), Describe: history.Describe, Busy: func() bool { return true }})
			st.Run(t, s)
			return s
		}
		st.Found(t, etcd)
		leader, follower := busy(), busy()
		st.Lead(t, leader, etcd)

		const calls = 10
		paused := func(what string, call func(value string)) {
			began := time.Now()
			for i := range calls {
				call(fmt.Sprint(what, i))
			}
			if took, least := time.Since(began), (calls-1)*store.BusyPause; took < least {
				t.Errorf("%d %ss, one at a time, took %v, want at least %v", calls, what, took, least)
			}
		}
		paused("write", func(value string) { st.Write(t, leader, st.Put("a", "k", value)) })
		paused("read", func(string) { st.Sync(t, follower) })

		for i := range calls {
			want := fmt.Sprint(i)
			st.Write(t, leader, st.Put("a", "k", want))
			st.Sync(t, follower)
			if got, _ := follower.Node("a").Label("k"); got != want {
				t.Fatalf("a read after the write of %q got %q", want, got)
			}
		}
	})
}
