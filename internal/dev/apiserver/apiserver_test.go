package apiserver_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodecurator/nodecurator/internal/dev/apiserver"
	"github.com/nodecurator/nodecurator/internal/dev/kubetest"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
)

func TestDataSurvivesARestart(t *testing.T) {
	s := kubetest.New(t)
	nodes := s.Admin().CoreV1().Nodes()
	made, err := nodes.Create(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, metav1.CreateOptions{})
	if err != nil {
		t.Fatal(err)
	}
	s.Down()
	if _, err := nodes.Get(t.Context(), "a", metav1.GetOptions{}); err == nil {
		t.Fatal("the server answered while down")
	}
	if err := s.Up(t.Context()); err != nil {
		t.Fatal(err)
	}
	if got, err := nodes.Get(t.Context(), "a", metav1.GetOptions{}); err != nil || got.UID != made.UID {
		t.Fatalf("after the restart: %v, %v", got, err)
	}
}

func TestAFailedStartShowsTheLog(t *testing.T) {
	_, err := apiserver.Start(t.Context(), apiserver.Options{
		Binary: testenv.Require(t, "kube-apiserver"), Dir: t.TempDir(), NoFsync: true, ExtraArgs: []string{"--no-such-flag"},
	})
	if err == nil || !strings.Contains(err.Error(), "no-such-flag") {
		t.Fatalf("got %v, want an error that names the flag", err)
	}
}
