package cli

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// answerTime is how long a member has to say how it is, which takes it up to eight round trips.
const answerTime = 5 * time.Second

// explainOutage lists what the member at each endpoint answers. If none runs, cause says it all.
func (e *env) explainOutage(cause error) error {
	if errors.Is(cause, client.ErrRefused) || errors.Is(cause, client.ErrWrongCluster) {
		return cause
	}
	cfg, err := e.config()
	if err != nil {
		return cause
	}
	settings, err := tlsSettings(cfg)
	if err != nil {
		return cause
	}
	// The command's own time may have run out, and this is what it has to show for it.
	ctx, cancel := context.WithTimeout(context.Background(), answerTime)
	defer cancel()
	endpoints := e.client.Endpoints()
	answers := make([]error, len(endpoints))
	var probes sync.WaitGroup
	for i, endpoint := range endpoints {
		probes.Go(func() { answers[i] = askMember(ctx, endpoint, settings) })
	}
	probes.Wait()

	running, noQuorum, t := 0, 0, newTable(e.stderr)
	for i, endpoint := range endpoints {
		switch answer := answers[i]; {
		case answer == nil:
			running++
			t.row("  "+endpoint, "running, with a quorum")
		case client.Reason(answer) != fault.None:
			running++
			t.row("  "+endpoint, "running: "+strings.TrimSuffix(message(answer), "; see curatorctl cluster status"))
			if fault.IsNoQuorum(answer) {
				noQuorum++
			}
		case status.Code(answer) == codes.DeadlineExceeded:
			t.row("  "+endpoint, fmt.Sprintf("no answer (none within %v)", answerTime))
		default:
			t.row("  "+endpoint, fmt.Sprintf("no answer (%s)", message(answer)))
		}
	}
	if running == 0 {
		return cause
	}
	e.notef("Endpoints:")
	_ = t.flush()
	if noQuorum < running {
		return fmt.Errorf("no leader answers; %d of %s answered, as shown above", running, count(len(endpoints), "endpoint"))
	}
	return fmt.Errorf(`no member has a quorum: %d of %s answered. More than half of the members must be running and able to reach each other; `+
		`if they are lost for good, see "curatord recover --help"`, running, count(len(endpoints), "endpoint"))
}

// askMember makes one call to one member. The Go client would wait for a member that serves.
func askMember(ctx context.Context, endpoint string, settings *tls.Config) error {
	conn, err := grpc.NewClient("passthrough:///"+endpoint, grpc.WithTransportCredentials(credentials.NewTLS(settings)), grpc.WithNoProxy())
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = curatorv1.NewCuratorServiceClient(conn).WhoAmI(ctx, &curatorv1.WhoAmIRequest{})
	return err
}

func tlsSettings(cfg client.Config) (*tls.Config, error) {
	ca, err := identity.TrustedCA(cfg.CA, cfg.NextCA)
	if err != nil {
		return nil, err
	}
	settings, err := identity.ClientTLS(ca, []byte(cfg.Certificate), []byte(cfg.Key))
	if err != nil {
		return nil, err
	}
	settings.NextProtos = []string{"h2", identity.PriorityProtocol, identity.CAProtocol(ca)}
	return settings, nil
}
