package readiness

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	// loginTimeout also covers a login that hangs after the handshake, as on a home folder that is not mounted yet.
	loginTimeout = 30 * time.Second
	// keptOutput is how much of the end of ssh's standard error is kept.
	keptOutput = 1 << 10
)

// hostName admits names and IP addresses, and nothing that ssh or the shell of a ProxyCommand would act on.
// Addresses come from nodes and inventories, not from the operator.
var hostName = regexp.MustCompile(`^[\w:][\w.:-]*$`)

// systemSSH returns a function that logs in to a host. Host keys are checked as ssh is configured to check them.
func systemSSH(s *SSH) (func(ctx context.Context, host string) error, error) {
	program, err := exec.LookPath("ssh")
	if err != nil {
		return nil, fmt.Errorf("the plan has an ssh section, so install OpenSSH's client: %w", err)
	}
	return func(ctx context.Context, host string) error {
		args, err := s.arguments(host)
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, loginTimeout)
		defer cancel()
		var stderr tail
		cmd := exec.CommandContext(ctx, program, args...)
		cmd.Stderr = &stderr
		cmd.WaitDelay = time.Second // a ProxyCommand can outlive ssh and keep the pipe open
		switch err := cmd.Run(); {
		case err == nil, errors.Is(err, exec.ErrWaitDelay):
			return nil
		case ctx.Err() != nil:
			return fmt.Errorf("the login did not finish in %v", loginTimeout)
		default:
			return stderr.explain(err)
		}
	}, nil
}

func (s *SSH) arguments(host string) ([]string, error) {
	if !hostName.MatchString(host) {
		return nil, fmt.Errorf("%q is neither an IP address nor a host name; correct the node's address", host)
	}
	args := []string{
		"-T", "-a", "-x",
		"-o", "BatchMode=yes",
		"-o", "ConnectTimeout=10",
		"-o", "ControlPath=none", // a shared connection would prove only an earlier login
		"-o", "ClearAllForwardings=yes",
		"-o", "RemoteCommand=none",
	}
	if s.ConfigFile != "" {
		args = append(args, "-F", s.ConfigFile)
	}
	if s.IdentityFile != "" {
		args = append(args, "-i", s.IdentityFile, "-o", "IdentitiesOnly=yes")
	}
	if s.User != "" {
		args = append(args, "-l", s.User)
	}
	if s.Port != 0 {
		args = append(args, "-p", strconv.Itoa(int(s.Port)))
	}
	return append(args, "--", host, "true"), nil
}

// tail keeps the end of what is written to it, because the other machine decides how much that is.
type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	*t = append(*t, p...)
	*t = (*t)[max(len(*t)-keptOutput, 0):]
	return len(p), nil
}

// explain words a failure with the last two lines, which hold ssh's verdict and often its cause.
func (t *tail) explain(exit error) error {
	var lines []string
	for line := range strings.Lines(string(*t)) {
		line = strings.TrimSpace(line)
		if line != "" {
			lines = append(lines, strings.TrimPrefix(line, "ssh: "))
		}
	}
	if len(lines) == 0 {
		return exit
	}
	return errors.New(strings.Join(lines[max(len(lines)-2, 0):], " "))
}
