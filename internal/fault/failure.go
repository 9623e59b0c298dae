package fault

import (
	"cmp"

	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// Failure returns the form in which a stream carries the error of one of its calls.
func Failure(err error) *curatorv1.Failure {
	s := status.Convert(err).Proto()
	return &curatorv1.Failure{Code: s.GetCode(), Message: fit(s.GetMessage(), maxMessage), Details: s.GetDetails(), Reason: ReasonOf(err)}
}

// FromFailure returns the error that a unary call would have had. It is never nil.
func FromFailure(f *curatorv1.Failure) error {
	return status.ErrorProto(&spb.Status{Code: cmp.Or(f.GetCode(), int32(codes.Unknown)), Message: f.GetMessage(), Details: f.GetDetails()})
}
