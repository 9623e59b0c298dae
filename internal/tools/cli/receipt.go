package cli

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/bounded"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	"github.com/nodecurator/nodecurator/internal/receipt"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func receiptCommand(e *env) *cobra.Command {
	cmd := group("receipt", "List and check the signed records of decommissions", receiptListCommand(e), receiptVerifyCommand(e), receiptCAsCommand(e))
	cmd.Aliases = []string{"receipts"}
	return cmd
}

func nodeReceiptCommand(e *env) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "receipt NODE",
		Short: "Show the receipt of a decommission, or save the signed file",
		Long: `Show the last receipt of a node, which may have been deleted. With -o json it is the
signed file, for an auditor. For an earlier node of the same name, give the id that
"receipt list" shows.`,
		Example: `  curatorctl node receipt web-1
  curatorctl node receipt web-1 -o json > web-1.json`,
		Args:              arguments(1, 1),
		ValidArgsFunction: positions(e.completeNodesWhere(func(n *curatorv1.Node) bool { return n.GetState() == stateDecommissioned }), nothing),
	}
	format := outputFlag(cmd, "text", "json")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		file, r, err := e.lastReceipt(cmd.Context(), args[0])
		switch {
		case err != nil:
			return err
		case *format == "text":
			_, err = describeReceipt(r).WriteTo(e.stdout)
			return err
		case term.IsTerminal(int(e.stdout.file.Fd())):
			file = append(file, '\n')
		}
		_, err = e.stdout.Write(file)
		return err
	}
	return cmd
}

// lastReceipt never gives the receipt of an earlier node for one that has its name now: a script would take the new
// machine for erased.
func (e *env) lastReceipt(ctx context.Context, ref string) ([]byte, *receipt.Receipt, error) {
	if ref == "" {
		return nil, nil, usagef("NODE is empty; give a name or an id")
	}
	n, err := e.getNode(ctx, ref)
	switch {
	case n.GetDecommission() != nil && n.GetState() != stateDecommissioned:
		return nil, nil, noReceiptYet(n) // any that it has is about an earlier request
	case n != nil:
		ref = n.GetId()
	case client.Reason(err) != fault.NotFound:
		return nil, nil, err
	}
	found, err := collect(ctx, e, e.client.Management().ListReceipts, &curatorv1.ListReceiptsRequest{Id: ref, Limit: 1}, (*curatorv1.ListReceiptsResponse).GetReceipts)
	switch {
	case err != nil:
		return nil, nil, err
	case len(found) == 0 && n == nil:
		return nil, nil, fmt.Errorf("there is no node %q, and no receipt of one; see curatorctl receipt list", ref)
	case len(found) == 0:
		return nil, nil, noReceiptYet(n)
	}
	r, err := receipt.Parse(found[0].GetFile())
	return found[0].GetFile(), r, err
}

func noReceiptYet(n *curatorv1.Node) error {
	why := "a receipt comes when a decommission ends; for earlier nodes of this name, see curatorctl receipt list"
	switch wait := nodeview.WaitingFor(n); {
	case wait != "":
		why = "it is waiting for " + wait
	case n.GetState() == stateDecommissioned && n.GetDecommission() == nil:
		why = "it was a member, which has no clean-up; if its machine was destroyed, see curatorctl node attest"
	case n.GetState() == stateDecommissioned:
		why = "an older leader ended its decommission; try again in a minute"
	}
	return fmt.Errorf("%s is %s and has no receipt: %s", n.GetName(), nodeview.StateName(n.GetState()), why)
}

func receiptVerifyCommand(e *env) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify --ca FILE RECEIPT",
		Short: "Check a signed receipt, without a cluster",
		Long: `Check that a cluster has signed a receipt, and that no byte has changed since, and
show it. This needs no cluster and no config file. It exits 1 if the check fails.
A receipt that passes may still say that nothing was erased, so read its outcome.

FILE has the certificate of the cluster's CA in PEM, such as the ca.pem that "config
export" writes. It may have several: "receipt cas" prints all that the cluster has had.`,
		Example: "  curatorctl receipt verify --ca ca.pem web-1.json",
		Args:    arguments(1, 1),
	}
	caFile := cmd.Flags().String("ca", "", "`FILE` with the certificate of the cluster's CA")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *caFile == "" {
			return usagef("--ca is needed: the ca.pem that curatorctl config export writes")
		}
		cas, err := readCAs(cmd.Context(), *caFile)
		if err != nil {
			return err
		}
		file, err := readSmallFile(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		r, err := receipt.Verify(file, cas)
		if err != nil {
			return fmt.Errorf("%s: %w", args[0], err)
		}
		e.resultf("The cluster %s has signed this receipt, and it is unchanged.", r.Cluster.Name)
		fmt.Fprintln(e.stdout)
		_, err = describeReceipt(r).WriteTo(e.stdout)
		return err
	}
	return cmd
}

func receiptCAsCommand(e *env) *cobra.Command {
	return &cobra.Command{
		Use:   "cas",
		Short: "Print the certificate of every CA that has signed receipts",
		Long: `Print the certificates of the cluster's former CAs and of its current one, in PEM and
oldest first, for "receipt verify --ca". Do not use them to verify a connection: a former
CA's key may have been stolen.`,
		Example: "  curatorctl receipt cas > cas.pem",
		Args:    arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := e.connect(cmd.Context())
			if err != nil {
				return err
			}
			cas, err := call(cmd.Context(), e, c.Curator().GetCACertificate, &curatorv1.GetCACertificateRequest{})
			if err != nil {
				return err
			}
			_, err = fmt.Fprint(e.stdout, strings.Join(cas.GetFormerCertificatesPem(), ""), cas.GetCertificatePem())
			return err
		},
	}
}

func readSmallFile(ctx context.Context, path string) ([]byte, error) {
	return bounded.Call(ctx, func() ([]byte, error) {
		f, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer func() { _ = f.Close() }()
		return bounded.ReadAll(f, receipt.MaxFileBytes, fmt.Errorf("%s has more than %d MiB, so it is no receipt and no certificate", path, receipt.MaxFileBytes>>20))
	})
}

func readCAs(ctx context.Context, path string) (cas []*x509.Certificate, _ error) {
	text, err := readSmallFile(ctx, path)
	if err != nil {
		return nil, err
	}
	if text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if cert, err := x509.ParseCertificate(block.Bytes); err == nil && cert.IsCA {
			cas = append(cas, cert)
		}
	}
	if len(cas) == 0 {
		return nil, fmt.Errorf("%s has no certificate of a CA in PEM; use the ca.pem that curatorctl config export writes", path)
	}
	return cas, nil
}
