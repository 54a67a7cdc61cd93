package architecture

import (
	"math"

	"github.com/s1q/s1q/engine/device"
)

// tables have a row for each token of the vocabulary.
type tables struct {
	embeddings, head device.Matrix
}

func newTables(s scope, c Config) (t tables) {
	table := func(name string) device.Matrix {
		return s.matrix(device.ForLookup, Module{Name: name, Shape: []int{c.Vocabulary, c.Hidden}})
	}
	t.embeddings = table("embed_tokens")
	if t.head = t.embeddings; c.Untied {
		t.head = table("lm_head")
	}
	return t
}

// attention is grouped-query attention with rotary positions, and what an architecture adds to it.
type attention struct {
	inputBias, outputBias bool
	// headNorm, if set, normalises each head's query and key before they turn.
	headNorm normKind
	// gated multiplies the result by the sigmoid of a gate, which q_proj gives beside each query.
	gated bool
}

func (a attention) build(s scope, c Config, at place) mixer {
	mixed, keys := c.QueryHeads*c.HeadSize, c.KVHeads*c.HeadSize
	queries := mixed
	if a.gated {
		queries *= 2
	}
	m := newMixer(s, linear("o_proj", c.Hidden, mixed, a.outputBias),
		linear("q_proj", queries, c.Hidden, a.inputBias),
		linear("k_proj", keys, c.Hidden, a.inputBias),
		linear("v_proj", keys, c.Hidden, a.inputBias))
	layer := device.AttentionLayer{Index: at.index, Scale: float32(1 / math.Sqrt(float64(c.HeadSize))), Gated: a.gated, ReadsOnly: at.last}
	if a.headNorm != nil {
		layer.QueryNorm, layer.KeyNorm = a.headNorm(s, "q_norm", c.HeadSize), a.headNorm(s, "k_norm", c.HeadSize)
	}
	m.mix = func(ops device.Ops, mixed, projected device.Buffer) { ops.Attention(mixed, projected, layer) }
	return m
}

// mlp is down·(activation(gate·x) ⊙ up·x).
type mlp struct {
	gateUp, down device.Matrix
}

func gatedMLP(s scope, c Config, bias bool) mlp {
	return mlp{
		gateUp: s.matrix(device.ForGatedLinear, linear("gate_proj", c.MLP, c.Hidden, bias), linear("up_proj", c.MLP, c.Hidden, bias)),
		down:   s.matrix(device.ForLinear, linear("down_proj", c.Hidden, c.MLP, bias)),
	}
}
