package cache

import "time"

// trustedCopies are timed before their speed counts, since the first may be slow.
const trustedCopies = 8

// speeds holds the best that the device and its link have done, which other work cannot spoil.
type speeds struct {
	token, hostPage time.Duration
	copies          int
}

// TimePass tells the cache how long a pass took.
func (c *Cache) TimePass(tokens int, took time.Duration) {
	keepFastest(&c.speeds.token, took, tokens)
}

func (s *speeds) timeCopy(hostPages int, took time.Duration) {
	keepFastest(&s.hostPage, took, hostPages)
	s.copies++
}

func keepFastest(fastest *time.Duration, took time.Duration, count int) {
	if count > 0 && took > 0 && (*fastest == 0 || took < *fastest*time.Duration(count)) {
		*fastest = took / time.Duration(count)
	}
}

// tokensPerHostPage counts the tokens that take as long to compute as a host page takes to copy.
func (s *speeds) tokensPerHostPage(pageBytes int64) float64 {
	const onHopper = 5            // with the 4B, over PCIe 5
	const bytesPerNanosecond = 50 // of that link
	switch {
	case s.token > 0 && s.copies >= trustedCopies:
		return float64(s.hostPage) / float64(s.token)
	case s.token > 0 && pageBytes > 0: // a guess that is too high would keep the link from ever being timed
		return min(float64(pageBytes)/bytesPerNanosecond/float64(s.token), onHopper)
	}
	return onHopper
}
