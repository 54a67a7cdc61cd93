package tokenizer

import (
	"hash/maphash"
	"slices"
	"strings"
	"sync/atomic"
	"unicode/utf8"
)

// wordEnd finds the first place, after at least so many bytes, where text can be cut without
// changing its tokens. Under a split pattern, every such place precedes an ASCII character, which NFC
// never joins to what came before, and follows one that is not white space, so the pattern's lookahead
// does not see the cut.
func (p *pipeline) wordEnd(text string, least int) int {
	if p.joins != nil {
		return p.joins.wordEnd(text, least)
	}
	for i := least; i < len(text); i++ {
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
		if before == number && (after != number || p.digitsApart) || before == letter && after != letter ||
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
	bucketSlots   = 4
	longestCached = 48
)

// wordCache remembers the ids of recent words without locks. A word's hash picks a bucket, which
// keeps its latest words. With one slot to a bucket, a page's words would keep evicting each other.
type wordCache struct {
	seed    maphash.Seed
	buckets [wordSlots / bucketSlots]bucket
}

type bucket [bucketSlots]atomic.Pointer[cachedWord]

type cachedWord struct {
	text string
	ids  []int32
}

func newWordCache() *wordCache {
	return &wordCache{seed: maphash.MakeSeed()}
}

func (c *wordCache) bucket(word string) *bucket {
	return &c.buckets[maphash.String(c.seed, word)%uint64(len(c.buckets))]
}

func (c *wordCache) get(word string) []int32 {
	slots := c.bucket(word)
	for i := range slots {
		if cached := slots[i].Load(); cached != nil && cached.text == word {
			return cached.ids
		}
	}
	return nil
}

func (c *wordCache) put(word string, ids []int32) {
	if len(word) > longestCached {
		return
	}
	// The copy keeps the cache from holding on to the whole prompt.
	newer := &cachedWord{text: strings.Clone(word), ids: slices.Clone(ids)}
	for i, slots := 0, c.bucket(word); i < len(slots) && newer != nil; i++ {
		newer = slots[i].Swap(newer)
	}
}
