package tokenizer

// reach holds the length of the longest token that starts with each three bytes, hashed. It
// bounds a word's tokens from below, so a huge word is refused without being merged.
type reach [1 << reachBits]int32

const reachBits = 18

func reachIndex(a, b, c byte) uint32 {
	return (uint32(a)<<16 | uint32(b)<<8 | uint32(c)) * 2654435761 >> (32 - reachBits)
}

func newReach(vocabulary map[string]int32, p *pipeline) *reach {
	var r reach
	var raw []byte
	for token := range vocabulary {
		if raw = p.appendBytes(raw[:0], token); len(raw) >= 3 {
			i := reachIndex(raw[0], raw[1], raw[2])
			r[i] = max(r[i], int32(len(raw)))
		}
	}
	return &r
}

// needsMoreThan reports whether even the longest tokens would take more than count to cover text.
func (r *reach) needsMoreThan(count int, text string) bool {
	tokens, covered, furthest := 0, 0, 0
	for i := 0; i+2 < len(text) && tokens <= count; i++ {
		furthest = max(furthest, i+2, i+int(r[reachIndex(text[i], text[i+1], text[i+2])]))
		if i == covered {
			tokens, covered = tokens+1, furthest
		}
	}
	return tokens > count
}
