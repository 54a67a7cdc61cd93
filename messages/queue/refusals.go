package queue

import (
	"errors"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// JetStream's error codes.
const (
	AccountFull      jetstream.ErrorCode = 10002
	tooFewNodes      jetstream.ErrorCode = 10005
	ServerFull       jetstream.ErrorCode = 10023
	tooManyConsumers jetstream.ErrorCode = 10026
	tooManyStreams   jetstream.ErrorCode = 10027
	noSuchSequence   jetstream.ErrorCode = 10043
	storageFull      jetstream.ErrorCode = 10047
	messageTooLarge  jetstream.ErrorCode = 10054
	notDeleted       jetstream.ErrorCode = 10057
	notClustered     jetstream.ErrorCode = 10074
	StreamFull       jetstream.ErrorCode = 10077
	headersTooLarge  jetstream.ErrorCode = 10097
	noSuchTier       jetstream.ErrorCode = 10120
	streamTooLarge   jetstream.ErrorCode = 10122
)

// Refused reports whether err is JetStream's refusal with one of the codes.
func Refused(err error, codes ...jetstream.ErrorCode) bool {
	refusal, refused := errors.AsType[*jetstream.APIError](err)
	return refused && slices.Contains(codes, refusal.ErrorCode)
}

// TooLarge reports whether a message was refused for its size, as it would be again.
func TooLarge(err error) bool {
	return errors.Is(err, nats.ErrMaxPayload) || Refused(err, messageTooLarge, headersTooLarge)
}

// IsConflict reports whether a publish was refused because its subject's last message was not the expected one.
func IsConflict(err error) bool {
	return Refused(err, jetstream.JSErrCodeStreamWrongLastSequence, jetstream.JSErrCodeStreamWrongLastSequenceConstant)
}

// consumerDamaged reports whether the broker could not open a consumer's files, which has no code of its own.
func consumerDamaged(err error) bool {
	refusal, refused := errors.AsType[*jetstream.APIError](err)
	return refused && strings.Contains(refusal.Description, "error creating store for consumer")
}
