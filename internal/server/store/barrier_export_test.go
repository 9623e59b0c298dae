package store

import "time"

// BusyPause is the least time between a busy store's calls to etcd.
const BusyPause = busyPause

// QuorumAge returns how long ago the store takes its quorum to have been last confirmed.
func (s *Store) QuorumAge() time.Duration {
	s.barrier.mu.Lock()
	defer s.barrier.mu.Unlock()
	return s.barrier.confirmed.Total()
}
