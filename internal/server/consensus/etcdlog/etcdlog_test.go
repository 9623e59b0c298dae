package etcdlog

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
)

func TestLogIsQuietAndThrottled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		lg := zap.New(NewCore(slog.New(slog.NewTextHandler(&out, nil)))).With(zap.String("member", "a"))
		for range 2 {
			for range 3 {
				lg.Info("elected")
				lg.Warn("lost TCP streaming connection")
				lg.Error("rejecting promote learner: learner is not ready")
				lg.Warn("slow fdatasync")
				lg.Error("disk on fire", zap.Int("degrees", 451))
			}
			time.Sleep(repeatInterval)
		}
		for text, want := range map[string]int{"\n": 4, "level=WARN": 2, "level=ERROR": 2, "degrees=451 member=a": 2} {
			if got := strings.Count(out.String(), text); got != want {
				t.Errorf("%q appears %d times, want %d, in:\n%s", text, got, want, &out)
			}
		}
	})
}
