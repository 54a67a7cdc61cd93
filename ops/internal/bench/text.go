package bench

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"

	"github.com/s1q/s1q/messages"
)

// Sizes under Qwen3.5's tokenizer, in which each of the words and roles below is one token.
const (
	headTemplateTokens = 99 // a prompt's head, less its goal
	tailTemplateTokens = 16 // what follows the state, less the options
	lineTokens         = 12
	optionTokens       = 10
)

var (
	words = strings.Fields(`account address amount archive basket billing calendar cancel city comment contact country
		date delivery details download email export filter folder help history home image invoice item language
		link list login message method name network next note number order page password payment phone photo price
		print product profile project report review save search send settings share size status storage street
		subject task team title total update upload user view window`)
	roles = strings.Fields("Button Link Text Edit Row Tab Image Menu")
)

// writer makes up text. Equal arguments to newWriter give equal text.
type writer struct{ *rand.Rand }

func newWriter(seed uint64, episode, part int) writer {
	return writer{rand.New(rand.NewPCG(seed, uint64(episode)<<16+uint64(part)))}
}

func (w writer) words(count int) string {
	picked := make([]string, count)
	for i := range picked {
		picked[i] = words[w.IntN(len(words))]
	}
	return strings.Join(picked, " ")
}

// goal is instructions that make a head of this many tokens.
func (w writer) goal(headTokens int) string {
	return w.words(headTokens - headTemplateTokens)
}

// tree is an accessibility tree of about this many tokens.
func (w writer) tree(tokens int) string {
	var tree strings.Builder
	for range tokens / lineTokens {
		fmt.Fprintf(&tree, "- %s %q [%d]\n", roles[w.IntN(len(roles))], w.words(2), 100+w.IntN(900))
	}
	return tree.String()
}

func (w writer) digits(count int) string {
	digits := make([]byte, count)
	for i := range digits {
		digits[i] = '0' + byte(w.IntN(10))
	}
	return string(digits)
}

// madeUpWords are each one of twelve million, so that a tokenizer has hardly ever seen them.
func (w writer) madeUpWords(count int) string {
	const letters = 5
	text := make([]byte, 0, count*(letters+1))
	for range count {
		text = append(text, ' ')
		for range letters {
			text = append(text, 'a'+byte(w.IntN(26)))
		}
	}
	return string(text)
}

func (w writer) options(count int) []messages.Option {
	options := make([]messages.Option, count)
	for i := range options {
		options[i] = messages.Labeled(strconv.Itoa(i), w.words(2))
	}
	return options
}
