package client

import (
	"strings"
	"testing"
)

func TestAConfigWithTooManyValuesIsNotDecoded(t *testing.T) {
	_, _, err := parseConfig([]byte(strings.Repeat("a: 1\n", maxConfigValues+1)))
	if err == nil || !strings.Contains(err.Error(), "limit of 500 values") {
		t.Errorf("got %.200v", err)
	}
}

func TestAConfigWithATagDirectiveIsNotDecoded(t *testing.T) {
	_, _, err := parseConfig([]byte("%TAG !a! tag:a\n---\nendpoints: [!a!b c]\n"))
	if err == nil || !strings.Contains(err.Error(), "%TAG directive") {
		t.Errorf("got %v", err)
	}
}
