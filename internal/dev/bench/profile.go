package bench

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime/pprof"
	"time"
)

// profile saves the CPU profiles of work, and the heap profiles at its end, if that was asked for.
func (s *site) profile(name string, work func() error) error {
	if s.Profile == "" {
		return work()
	}
	if err := os.MkdirAll(s.Profile, 0o750); err != nil {
		return err
	}
	save := func(of, kind string, data []byte, err error) error {
		if err != nil {
			return fmt.Errorf("the %s profile of %s: %w", kind, of, err)
		}
		return os.WriteFile(filepath.Join(s.Profile, fmt.Sprintf("%s.%s.%s.%s.pprof", s.name, name, of, kind)), data, 0o600)
	}

	var running []*profileRequest
	for _, address := range s.profiled {
		request, err := askProfile(address, "profile?seconds=86400")
		if err != nil {
			return err
		}
		defer request.socket.Close() //nolint:errcheck // all has been read
		running = append(running, request)
	}
	var cpu, heap bytes.Buffer
	if err := pprof.StartCPUProfile(&cpu); err != nil {
		return err
	}
	err := work()
	pprof.StopCPUProfile()
	if err != nil {
		return err
	}
	for i, request := range running {
		of := fmt.Sprint(memberPrefix, i+1)
		data, failure := request.finish()
		err = errors.Join(err, save(of, "cpu", data, failure))
		request, failure = askProfile(s.profiled[i], "heap?gc=1")
		if failure == nil {
			data, failure = request.finish()
		}
		err = errors.Join(err, save(of, "heap", data, failure))
	}
	failure := pprof.WriteHeapProfile(&heap)
	return errors.Join(err, save("bench", "cpu", cpu.Bytes(), nil), save("bench", "heap", heap.Bytes(), failure))
}

// profileRequest is an HTTP request on a socket of its own. A CPU profile's length must be named beforehand, but Go
// ends it early, and still sends it, when the caller closes its half of the connection.
type profileRequest struct{ socket *net.TCPConn }

func askProfile(address, path string) (*profileRequest, error) {
	socket, err := net.Dial("tcp", address)
	if err != nil {
		return nil, err
	}
	if _, err := fmt.Fprintf(socket, "GET /debug/pprof/%s HTTP/1.1\r\nHost: %s\r\n\r\n", path, address); err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	return &profileRequest{socket.(*net.TCPConn)}, nil
}

func (p *profileRequest) finish() ([]byte, error) {
	defer p.socket.Close() //nolint:errcheck // all has been read
	if err := errors.Join(p.socket.SetDeadline(time.Now().Add(patience)), p.socket.CloseWrite()); err != nil {
		return nil, err
	}
	response, err := http.ReadResponse(bufio.NewReader(p.socket), nil)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, errors.New(response.Status)
	}
	return io.ReadAll(response.Body)
}
