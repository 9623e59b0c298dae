package consensustest

import (
	"fmt"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/nodecurator/nodecurator/internal/server/consensus"
)

func TestLargestTransactionFits(t *testing.T) {
	Each(t, func(t *testing.T, e *consensus.Etcd) {
		term, err := e.Campaign(t.Context(), consensus.Candidate{ID: "a"})
		check(t, err)
		var ops []clientv3.Op
		for i := range e.MaxTxnOps {
			key := fmt.Sprint(e.Prefix, i)
			ops = append(ops, clientv3.OpPut(key, strings.Repeat("x", e.MaxTxnBytes/e.MaxTxnOps-len(key))))
		}
		resp, err := e.Client.Txn(t.Context()).If(term.Fence()).Then(ops...).Commit()
		check(t, err)
		if !resp.Succeeded {
			t.Error("the fence of a fresh term does not hold")
		}
	})
}
