package harness

// Must returns the value of a call that only sets a test up, and panics if that fails.
func Must[T any](value T, err error) T {
	Check(err)
	return value
}

// Check is Must for a call without a value.
func Check(err error) {
	if err != nil {
		panic(err)
	}
}
