package apiserver

import (
	"crypto/rand"
	"os"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// writeCredentials makes the server's keys and an administrator's token.
func (s *Server) writeCredentials() error {
	servingCert, servingKey, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	if err != nil {
		return err
	}
	accountKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	token := rand.Text()
	for name, data := range map[string][]byte{
		"serving.crt": servingCert,
		"serving.key": servingKey,
		"sa.key":      accountKey,
		"tokens.csv":  []byte(token + ",admin,1,system:masters\n"),
	} {
		if err := os.WriteFile(s.path(name), data, 0o600); err != nil {
			return err
		}
	}
	s.config = &rest.Config{
		Host:            s.url(),
		BearerToken:     token,
		TLSClientConfig: rest.TLSClientConfig{CAData: servingCert},
		QPS:             -1,
	}
	return s.WriteKubeconfig(s.Kubeconfig(), token)
}

// WriteKubeconfig writes a file with which a client reaches this server as the holder of token.
func (s *Server) WriteKubeconfig(path, token string) error {
	const name = "loopback"
	return clientcmd.WriteToFile(api.Config{
		Clusters:       map[string]*api.Cluster{name: {Server: s.config.Host, CertificateAuthorityData: s.config.CAData}},
		AuthInfos:      map[string]*api.AuthInfo{name: {Token: token}},
		Contexts:       map[string]*api.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}, path)
}
