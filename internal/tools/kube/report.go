package kube

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	recordutil "k8s.io/client-go/tools/record/util"

	"github.com/nodecurator/nodecurator/internal/nodeview"
)

// A reporter gives each sentence to the log and to Kubernetes Events, or in a dry run to the output alone.
//
// It writes Events itself because client-go's recorder drops them: those still queued at exit, which for a single pass
// is most, and all but the first 25 of a Node in a burst.
type reporter struct {
	logger  *slog.Logger
	events  typedcorev1.EventInterface
	dryRun  io.Writer
	actions *prometheus.CounterVec

	mu sync.Mutex
	// said holds, by name and topic, what was last reported of something that is still going on.
	said map[string]map[string]string
}

// report tells of something that has happened under name. There is an Event only if kn is not nil.
func (r *reporter) report(ctx context.Context, name string, kn *corev1.Node, eventType, action, sentence string) {
	if r.dryRun != nil {
		r.print(name, sentence)
		return
	}
	level := slog.LevelInfo
	if eventType == corev1.EventTypeWarning {
		level = slog.LevelWarn
	}
	r.logger.Log(ctx, level, sentence, "node", name, "action", action)
	r.actions.WithLabelValues(action).Inc()
	if kn == nil {
		return
	}
	now := metav1.Now()
	_, err := r.events.Create(ctx, &corev1.Event{
		ObjectMeta:          metav1.ObjectMeta{Name: recordutil.GenerateEventName(name, now.UnixNano())},
		InvolvedObject:      corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: name, UID: kn.UID},
		Type:                eventType,
		Reason:              action,
		Message:             clip(sentence),
		Source:              corev1.EventSource{Component: component},
		ReportingController: component,
		FirstTimestamp:      now,
		LastTimestamp:       now,
		Count:               1,
	}, metav1.CreateOptions{})
	if err != nil && ctx.Err() == nil {
		r.logger.Warn("could not record an Event", "node", name, "error", err)
	}
}

// changed reports a sentence unless it was the last one under this action.
func (r *reporter) changed(ctx context.Context, kn *corev1.Node, eventType, action, sentence string) {
	if r.isNew(kn.Name, action, sentence) {
		r.report(ctx, kn.Name, kn, eventType, action, sentence)
	}
}

// isNew remembers text under name and topic, and reports whether that was a change.
func (r *reporter) isNew(name, topic, text string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.said[name] == nil {
		r.said[name] = map[string]string{}
	}
	last, ok := r.said[name][topic]
	r.said[name][topic] = text
	return !ok || last != text
}

// forget ends whatever was going on under name.
func (r *reporter) forget(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.said, name)
}

func (r *reporter) print(name string, sentences ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, sentence := range sentences {
		_, _ = fmt.Fprintf(r.dryRun, "%s: %s\n", name, nodeview.Printable(sentence))
	}
}

// clip cuts text to the 1 KiB that a hold's reason and an Event's message may have.
func clip(text string) string {
	const limit, mark = 1024, "..."
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-len(mark)], "") + mark
}
