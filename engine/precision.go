package engine

// withPrecision names weights in FP8 as another revision. They answer differently, so results must
// show them, and a fleet must not give one model's jobs to both kinds of worker.
func withPrecision(name, precision string) string {
	if precision == "fp8" {
		return name + "+fp8"
	}
	return name
}
