package auth

import (
	"regexp"
	"time"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

var userName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.@-]{0,62}$`)

// ValidateUserName checks the name of a user.
func ValidateUserName(name string) error {
	if !userName.MatchString(name) {
		return fault.Field("name", "user name %.70q is not valid; use 1 to 63 letters, digits, '-', '_', '.' or '@', starting with a letter or a digit", name)
	}
	return nil
}

// ValidateRole checks the role of a user.
func ValidateRole(role storagev1.UserRole) error {
	if role < Viewer || role > Admin {
		return fault.Field("role", "a user needs a role: viewer, operator or admin")
	}
	return nil
}

// NewUser returns the record of a user with a public key in PKIX DER form. With a ttl of 0, their access does not end.
func NewUser(name string, role storagev1.UserRole, publicKey []byte, ttl time.Duration) (*storagev1.User, error) {
	if err := ValidateUserName(name); err != nil {
		return nil, err
	}
	if err := ValidateRole(role); err != nil {
		return nil, err
	}
	key, err := identity.PublicFingerprint(publicKey)
	if err != nil {
		return nil, fault.Field("public_key", "the user's key: %v", err)
	}
	now := time.Now()
	return &storagev1.User{Name: name, Role: role, Key: key[:], CreateTime: now.UnixNano(), ExpireTime: ExpireTime(now, ttl)}, nil
}

// ExpireTime returns when access that starts now ends, or 0 for a ttl of 0.
func ExpireTime(now time.Time, ttl time.Duration) int64 {
	if ttl == 0 {
		return 0
	}
	return now.Add(ttl).UnixNano()
}

// Expired reports whether a user's access has ended.
func Expired(u *storagev1.User, now time.Time) bool {
	return u.ExpireTime != 0 && now.UnixNano() >= u.ExpireTime
}
