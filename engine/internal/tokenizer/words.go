package tokenizer

import (
	"hash/maphash"
	"slices"
	"strings"
	"sync/atomic"
	"unicode/utf8"
)

// wordEnd finds the first place where text can be cut without changing its tokens. Every such
// place precedes an ASCII character, which NFC never joins to what came before, and follows one
// that is not white space, so the split pattern's lookahead does not see the cut.
func wordEnd(text string) int {
	for i := 1; i < len(text); i++ {
		previous, next := text[i-1], text[i]
		if next >= utf8.RuneSelf {
			continue
		}
		if previous >= utf8.RuneSelf {
			if next == ' ' && !endsInSpace(text[:i]) {
				return i
			}
			continue
		}
		before, after := asciiClasses[previous], asciiClasses[next]
		if before == number || before == letter && after != letter ||
			before == other && (after == number || next == ' ') {
			return i
		}
	}
	return len(text)
}

func endsInSpace(text string) bool {
	last, _ := utf8.DecodeLastRuneInString(text)
	return classOf(last) == space
}

// Together these bound the cache at about 20 MiB; ordinary text fills a quarter of that.
const (
	wordSlots     = 1 << 16
	longestCached = 48
)

// wordCache remembers the ids of recent words without locks: a word has one slot, and takes it
// from whichever word was there.
type wordCache struct {
	seed  maphash.Seed
	slots [wordSlots]atomic.Pointer[cachedWord]
}

type cachedWord struct {
	text string
	ids  []int32
}

func newWordCache() *wordCache {
	return &wordCache{seed: maphash.MakeSeed()}
}

func (c *wordCache) slot(word string) *atomic.Pointer[cachedWord] {
	return &c.slots[maphash.String(c.seed, word)%wordSlots]
}

func (c *wordCache) get(word string) []int32 {
	if cached := c.slot(word).Load(); cached != nil && cached.text == word {
		return cached.ids
	}
	return nil
}

func (c *wordCache) put(word string, ids []int32) {
	if len(word) <= longestCached {
		// The copy keeps the cache from holding on to the whole prompt.
		c.slot(word).Store(&cachedWord{text: strings.Clone(word), ids: slices.Clone(ids)})
	}
}
